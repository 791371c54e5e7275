"""Normalisation and dropout"""

from typing import NamedTuple

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Unconverted, axis_of, static_size
from infer_cli.formats.mindir.operators.windows import from_layout, to_layout
from infer_cli.formats.mindir.table import Ints, Layout, TrainingMode, bounded, converts, require
from infer_cli.formats.tape import InvalidGraph, Value, ints

_STATISTICS = (Unconverted("the statistics of a normalisation"),) * 4

Results = tuple[Value | Unconverted, ...]


class Affine(NamedTuple):
    """The scale and the shift that follow a normalisation, if it has them."""

    gamma: Value | None
    beta: Value | None


@converts("BatchNorm")
def batch_norm(
    tape: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    format: Layout = "nchw",
) -> Results:
    if is_training:
        raise TrainingMode("normalises by the statistics of each batch")
    weights = [tape.cast(tensor, np.float32) for tensor in (scale, bias, mean, variance)]
    x = from_layout(tape, x, format)
    if any(tensor.shape != (static_size(x, 1),) for tensor in weights):
        raise InvalidGraph(f"its weights do not fit {x.dims[1]} channels")
    result = tape.op("BatchNormalization", tape.cast(x, np.float32), *weights, epsilon=epsilon)
    return tape.cast(to_layout(tape, result, format), x.dtype), *_STATISTICS


@converts("BatchNormExt")
def batch_norm_ext(
    tape: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool = False,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Results:
    if mean is None or variance is None:
        raise TrainingMode("keeps no running statistics")
    ones = np.ones(static_size(x, 1), np.float32)
    scale, bias = scale or tape.constant(ones), bias or tape.constant(np.zeros_like(ones))
    return batch_norm(tape, x, scale, bias, mean, variance, training, epsilon)


@converts("LayerNorm", "LayerNormV3")
def layer_norm(
    tape: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> Results:
    axis = axis_of(x, begin_norm_axis)
    gamma, beta = tape.cast(gamma, x.dtype), tape.cast(beta, x.dtype)
    if gamma.dims == beta.dims == x.dims[axis:]:
        result = tape.op("LayerNormalization", x, gamma, beta, axis=axis, epsilon=epsilon)
        return result, *_STATISTICS
    ones = tape.broadcast(tape.constant(1, x.dtype), tape.sizes(x)[axis:])
    unit = tape.op("LayerNormalization", x, ones, axis=axis, epsilon=epsilon)
    return tape.op("Add", tape.op("Mul", unit, gamma), beta), *_STATISTICS


@converts("LayerNormExt")
def layer_norm_ext(
    tape: Builder, x: Value, normalized_shape: Ints, affine: Affine, epsilon: float = 1e-5
) -> Results:
    axis = -len(normalized_shape)
    require("normalized_shape", normalized_shape, x.dims[axis:])
    gamma = affine.gamma or tape.constant(np.ones(normalized_shape, np.float32))
    beta = affine.beta or tape.constant(np.zeros(normalized_shape, np.float32))
    return layer_norm(tape, x, gamma, beta, axis, axis, epsilon)


@converts("GroupNorm")
def group_norm(
    tape: Builder, x: Value, groups: int, affine: Affine, epsilon: float = 1e-5
) -> Results:
    if groups < 1 or static_size(x, 1) % groups:
        raise InvalidGraph(f"{x.dims[1]} channels do not divide into {groups} groups")
    unit = np.ones(groups, x.dtype), np.zeros(groups, x.dtype)
    flat = tape.op("InstanceNormalization", tape.reshape(x, 0, groups, -1), *unit, epsilon=epsilon)
    result = tape.reshape_to(flat, tape.sizes(x))
    for operator, weights in (("Mul", affine.gamma), ("Add", affine.beta)):
        if weights:
            weights = tape.per_channel(tape.cast(weights, x.dtype), x.rank)
            result = tape.op(operator, result, weights)
    return result, *_STATISTICS


@converts("InstanceNorm")
def instance_norm(
    tape: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
) -> Results:
    """Normalise by each image's own statistics, as MindSpore does despite the running ones."""
    return group_norm(tape, x, static_size(x, 1), Affine(gamma, beta), epsilon)


@converts("RmsNorm")
def rms_norm(tape: Builder, x: Value, gamma: Value, epsilon: float = 1e-6) -> Results:
    power = tape.op("ReduceMean", tape.op("Mul", x, x), ints(*range(-gamma.rank, 0)))
    unit = tape.op("Div", x, tape.op("Sqrt", tape.op("Add", power, epsilon)))
    return tape.op("Mul", unit, tape.cast(gamma, x.dtype)), *_STATISTICS


@converts("L2Normalize")
def l2_normalize(tape: Builder, x: Value, axis: Ints = (0,), epsilon: float = 1e-4) -> Value:
    energy = tape.op("Max", tape.op("ReduceSumSquare", x, ints(*axis)), epsilon)
    return tape.op("Div", x, tape.op("Sqrt", energy))


@converts("LRN")
def lrn(
    tape: Builder,
    x: Value,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Value:
    require("norm_region", norm_region, "ACROSS_CHANNELS")
    size = bounded("the window", 2 * depth_radius + 1)
    if alpha > 0 and beta > 0:  # onnxruntime's kernel takes no others.
        return tape.op("LRN", x, size=size, bias=float(bias), alpha=alpha * size, beta=float(beta))
    squares = tape.unsqueeze(tape.op("Mul", x, x), 1)
    window = np.full((1, 1, size, 1, 1), alpha, x.dtype)
    window_sums = tape.squeeze(tape.op("Conv", squares, window, pads=[depth_radius, 0, 0] * 2), 1)
    return tape.op("Div", x, tape.op("Pow", tape.op("Add", window_sums, bias), beta))


@converts("Dropout", "Dropout2D", "Dropout3D", redundant=("Seed0", "Seed1"))
def dropout(
    tape: Builder, x: Value, keep_prob: float = 0.5, seed0: int = 0, seed1: int = 0
) -> Results:
    if keep_prob != 1:
        raise TrainingMode("drops values at random")
    return x, Unconverted("a dropout's mask")


@converts("DropoutExt")
def dropout_ext(tape: Builder, x: Value, p: float, seed: Value, offset: Value) -> Results:
    return dropout(tape, x, 1 - p)


@converts("DropoutGenMask", "DropoutDoMask", redundant=("Seed0", "Seed1", "_random_effect"))
def dropout_mask(tape: Builder, x: Value, mask: Value, keep_prob: Value | None = None) -> Value:
    raise TrainingMode("drops values at random")
