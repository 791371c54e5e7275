"""The layers that give a graph other classes: a linear one over its features, and sums."""

import math

import numpy as np
import onnx

from infer_cli.formats.endings import Ending
from infer_cli.formats.graph import EMBEDDING, PROBABILITIES
from infer_cli.formats.tape import ints
from infer_cli.support.arrays import Array

_EPSILON = np.array(1e-12, np.float32)  # For a vector of zeros.


def add_cosine_layer(model: onnx.ModelProto, weights: Array, bias: Array) -> None:
    """Edit a model that ends at its features, in place."""
    ending, (classes, width) = Ending(model), weights.shape
    # Dividing by the root of the mean square takes operators that every device has. That leaves a
    # length of sqrt(width), which the weights make up for.
    mean_square = ending.mean(ending.op("Mul", EMBEDDING, EMBEDDING), 1)
    x = ending.op("Div", EMBEDDING, ending.op("Sqrt", ending.op("Add", mean_square, _EPSILON)))
    scaled = (weights / math.sqrt(width)).astype(np.float32)
    logits = ending.op("Gemm", x, scaled, bias.astype(np.float32), transB=1)
    ending.finish(ending.op("Softmax", logits, axis=1), PROBABILITIES, classes)


def add_sums(
    model: onnx.ModelProto,
    output: str,
    members: Array,
    softmax_first: bool,
    quantization: tuple[float, float] | None,
) -> None:
    """Edit the model in place. `members` is shaped (classes, groups), and holds 0 or 1."""
    ending, (classes, groups) = Ending(model), members.shape
    last = next(node for node in model.graph.node if output in node.output)
    x = last.input[0] if last.op_type == "ZipMap" else output
    x = ending.op("Reshape", ending.as_float(x), ints(-1, classes))
    if quantization:
        scale, zero_point = (np.array(value, np.float32) for value in quantization)
        x = ending.op("Mul", ending.op("Sub", x, zero_point), scale)
    if softmax_first:
        x = ending.op("Softmax", x, axis=1)
    ending.finish(ending.op("MatMul", x, members), PROBABILITIES, groups)
