"""Measuring what a graph does to its pixels before its first layer.

Many exports scale or normalise their input themselves, and each exporter spells that differently.
So those first nodes are run on plain colours, in place of matching them against patterns.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper

from infer_cli.formats import onnx_file
from infer_cli.formats.rewriting import needed
from infer_cli.support.arrays import Array

_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Sum", "Neg"}
_MOVING = {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze", "Unsqueeze"}
_MOVING |= {"Gather", "Slice", "Split", "Concat", "Expand"}
_RESAMPLING = {"Resize", "Upsample", "Pad", "Dropout"}  # To a plain colour these do nothing.
_LARGEST_CONSTANT = 1 << 22  # Caffe's mean is a whole image.
_SIDE = 8  # For an input of any size.
_LARGEST_INPUT = 1 << 24


def input_scaling(model: onnx.ModelProto, image: onnx.ValueInfoProto) -> dict[str, Any] | None:
    """Return the `gain` and `offset` that the first layer's channels get, or None for none.

    `swapped` is whether the graph also reverses the channels.
    """
    nodes, result = _before_first_layer(model.graph, image.name)
    if not any(node.op_type in _ARITHMETIC for node in nodes):
        return None
    with suppress(Exception):  # This is only a clue, and the evaluator fails in many ways.
        return _measure(model, image, nodes, result)
    return None


def quantized_range(graph: onnx.GraphProto, name: str) -> list[float] | None:
    """Return the lowest and highest value that an input can hold, if the graph quantises it."""
    for node in graph.node:
        if node.input[:1] == [name] and node.op_type in ("Transpose", "Identity"):
            name = node.output[0]
        elif node.input[:1] == [name] and node.op_type == "QuantizeLinear":
            scale, zero = (small_constant(graph, other) for other in [*node.input, ""][1:3])
            zero = np.zeros((), np.uint8) if zero is None else zero
            if scale is not None and scale.size == 1 and zero.dtype in (np.uint8, np.int8):
                limits = np.iinfo(zero.dtype)
                return [(end - zero.item()) * scale.item() for end in (limits.min, limits.max)]
    return None


def small_constant(graph: onnx.GraphProto, name: str) -> Array | None:
    """Return the value of an initializer or a Constant node, unless it is in an external file."""
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    nodes = (node for node in graph.node if node.op_type == "Constant" and name in node.output)
    tensors += [entry.t for node in nodes for entry in node.attribute if entry.HasField("t")]
    with suppress(ValueError, TypeError, LookupError):  # The tensor is damaged.
        if tensors and tensors[0].data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensors[0])
    return None


def _before_first_layer(graph: onnx.GraphProto, name: str) -> tuple[list[onnx.NodeProto], str]:
    """Return the nodes that compute the first layer's input, and the name of that value."""
    pixels = {name}
    for node in graph.node:
        read = [value for value in node.input if value in pixels]
        if not read or node.op_type in ("Shape", "Size"):
            continue
        if node.op_type not in _ARITHMETIC | _MOVING | _RESAMPLING:
            return needed(graph.node, read[:1]), read[0]
        pixels.update(node.output)
    return [], name


def _measure(
    model: onnx.ModelProto, image: onnx.ValueInfoProto, nodes: list[onnx.NodeProto], result: str
) -> dict[str, Any] | None:
    from onnx.reference import ReferenceEvaluator

    nodes = [
        helper.make_node("Identity", n.input[:1], n.output[:1]) if n.op_type in _RESAMPLING else n
        for n in nodes
    ]
    nodes = needed(nodes, [result])
    read = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in model.graph.initializer if tensor.name in read]
    if any(math.prod(t.dims) > _LARGEST_CONSTANT or t.external_data for t in constants):
        return None
    outputs = [helper.make_empty_tensor_value_info(result)]
    graph = helper.make_graph(nodes, "start", [image], outputs, constants)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    evaluator = ReferenceEvaluator(graph, opsets={"": opset})

    sizes = [dim.dim_value if dim.dim_value > 0 else 0 for dim in image.type.tensor_type.shape.dim]
    sizes = sizes or [1, 3, 0, 0]
    shape = [size or (_SIDE if axis else 1) for axis, size in enumerate(sizes)]
    if math.prod(shape) > _LARGEST_INPUT:
        return None

    def channels_of(pixels: Array) -> Array:
        """View an array with its channels first. A grey one has a single channel."""
        axes = [axis for axis in (-3, -1) if pixels.shape[axis] == 3]
        return np.moveaxis(pixels, axes[0], 0) if axes else pixels[None]

    def answer_to(channel: int | slice, level: int) -> Array:
        pixels = np.zeros(shape, onnx_file.dtype(image.type.tensor_type.elem_type))
        channels_of(pixels)[channel] = level
        (values,) = evaluator.run(None, {image.name: pixels})
        return np.array([plane.mean(dtype=np.float64) for plane in channels_of(np.array(values))])

    offset, level = answer_to(0, 0), 100
    gain = (answer_to(slice(None), level) - offset) / level
    if not np.isfinite([gain, offset]).all():
        return None
    swapped = len(offset) == 3 and int(np.abs(answer_to(0, level) - offset).argmax()) == 2
    return {"gain": gain.tolist(), "offset": offset.tolist(), "swapped": swapped}
