"""Editing a classifier's input: its shape, and whether the graph normalises the pixels itself."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from infer_cli.formats.rewriting import rename_values
from infer_cli.support.arrays import Array


def take_pixels(
    model: onnx.ModelProto, gain: Array, offset: Array, swapped: bool, channels_first: bool
) -> None:
    """Make a model of float32 images take bytes, as RGB with the channels last.

    Its old input gets pixels * gain + offset, in BGR order if `swapped`.
    """
    graph, image = model.graph, _image_input(model)
    rename_values(graph.node, {image.name: (name := f"{image.name}/normalized")}.get)
    layout = (1, 3, 1, 1) if channels_first else (1, 1, 1, 3)
    constants: dict[str, Array] = {
        "gain": gain.astype(np.float32).reshape(layout),
        "offset": offset.astype(np.float32).reshape(layout),
        "bgr": np.array([2, 1, 0], np.int64),
    }
    steps: list[tuple[str, list[str], dict[str, Any]]] = [("Cast", [], {"to": TensorProto.FLOAT})]
    steps += [("Gather", ["bgr"], {"axis": 3})] if swapped else []
    steps += [("Transpose", [], {"perm": [0, 3, 1, 2]})] if channels_first else []
    steps += [("Mul", ["gain"], {}), ("Add", ["offset"], {})]
    values = [image.name, *(f"{name}/{number}" for number in range(1, len(steps))), name]
    for number, (operator, parts, attributes) in enumerate(steps):
        inputs = [values[number], *(f"{name}/{part}" for part in parts)]
        graph.initializer.extend(
            numpy_helper.from_array(constants[p], f"{name}/{p}") for p in parts
        )
        graph.node.insert(
            number, helper.make_node(operator, inputs, [values[number + 1]], **attributes)
        )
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
