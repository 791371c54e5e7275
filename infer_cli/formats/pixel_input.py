"""Editing a classifier's input: its shape, and whether the graph normalises the pixels itself."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from infer_cli.formats.rewriting import rename_values
from infer_cli.formats.tape import ints
from infer_cli.support.arrays import Array


def take_pixels(
    model: onnx.ModelProto,
    width: int,
    gain: Array,
    offset: Array,
    swapped: bool,
    channels_first: bool,
) -> None:
    """Make a model of float32 images take bytes, as RGB with the channels last.

    Its old input gets pixels * gain + offset, in BGR order if `swapped`.
    """
    graph, image = model.graph, _image_input(model)
    rename_values(graph.node, {image.name: (name := f"{image.name}/normalized")}.get)
    # The arithmetic runs along whole rows. Along three channels it would take four times as long.
    steps: list[tuple[str, Array | None, dict[str, Any]]] = [
        *([("Gather", ints(2, 1, 0), {"axis": 3})] if swapped else []),
        ("Reshape", ints(0, 0, -1), {}),
        ("Cast", None, {"to": TensorProto.FLOAT}),
        ("Mul", np.tile(gain, width).astype(np.float32), {}),
        ("Add", np.tile(offset, width).astype(np.float32), {}),
        ("Reshape", ints(0, 0, -1, 3), {}),
        *([("Transpose", None, {"perm": [0, 3, 1, 2]})] if channels_first else []),
    ]
    values = [image.name, *(f"{name}/{number}" for number in range(1, len(steps))), name]
    for number, (operator, constant, attributes) in enumerate(steps):
        inputs, output = [values[number]], values[number + 1]
        if constant is not None:
            inputs.append(f"{output}/constant")
            graph.initializer.append(numpy_helper.from_array(constant, inputs[1]))
        graph.node.insert(number, helper.make_node(operator, inputs, [output], **attributes))
    image.type.tensor_type.elem_type = TensorProto.UINT8


def fix_shape(model: onnx.ModelProto, shape: tuple[int, ...]) -> None:
    """Give the image input this shape, and make it the only input."""
    image = _image_input(model)
    fixed = helper.make_tensor_value_info(image.name, image.type.tensor_type.elem_type, shape)
    model.graph.ClearField("input")
    model.graph.input.append(fixed)
    model.graph.ClearField("value_info")  # It may name another batch size.
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input too.


def _image_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    return next(value for value in model.graph.input if value.name not in weights)
