"""Turning an image into tokens, shaped (batch, tokens, features), and tokens into logits."""

import numpy as np

from infer_cli.formats.tape import Value, ints
from infer_cli.models.layers import Layers
from infer_cli.models.weight_tape import Linear
from infer_cli.support.arrays import Array

_END = np.iinfo(np.int32).max


def flatten_map(net: Layers, x: Value) -> Value:
    """Return a token for each place of an NCHW feature map, row by row."""
    height, width = x.dims[2:]
    return net.transpose(net.reshape(x, 0, 0, height * width if height and width else -1), 0, 2, 1)


def add_positions(net: Layers, patches: Value, positions: Array, *leading: Array) -> Value:
    """Put the `leading` tokens, such as the class token, before the patches, and add positions.

    `positions` has a row for each of all those tokens.
    """
    if not leading:
        return net.op("Add", patches, positions)
    features = positions.shape[-1]
    rows = np.concatenate([token.reshape(-1, features) for token in leading])
    positions = positions.reshape(1, -1, features).copy()
    positions[:, : len(rows)] += rows
    # Empty rows in front receive the leading tokens along with their positions, at any batch size.
    return net.op("Add", net.op("Pad", patches, ints(0, len(rows), 0, 0, 0, 0)), positions)


def slice_tokens(net: Layers, x: Value, start: int, end: int = _END) -> Value:
    return net.op("Slice", x, ints(start), ints(end), ints(1))


def pool_tokens(net: Layers, x: Value, kind: str = "avg", skip: int = 0) -> Value:
    """Reduce all but the first `skip` tokens to one vector, by `avg`, `max` or `avgmax`."""
    x = slice_tokens(net, x, skip) if skip else x
    if kind == "avgmax":
        both = pool_tokens(net, x, "avg"), pool_tokens(net, x, "max")
        return net.op("Mul", net.op("Add", *both), 0.5)
    return net.op({"avg": "ReduceMean", "max": "ReduceMax"}[kind], x, ints(1), keepdims=0)


def distilled_logits(net: Layers, tokens: Value, class_head: str, distillation_head: str) -> Value:
    """Average what DeiT's two heads make of its two leading tokens, in one linear layer."""
    heads = net.take_linear(class_head), net.take_linear(distillation_head)
    weight = np.concatenate([head.weight for head in heads], axis=1) / 2
    biases = [head.bias for head in heads if head.bias is not None]
    bias = np.sum(biases, axis=0) / 2 if biases else None
    return net.linear(net.op("Flatten", tokens), Linear(class_head, weight, bias))
