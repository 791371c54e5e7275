"""Upgrading ONNX models from before opset 7, which is the oldest that onnxruntime supports."""

from pathlib import Path

import onnx
from onnx.version_converter import ConvertError, convert_version

from infer_cli.errors import ModelError
from infer_cli.formats import onnx_file


def upgraded(name: str, source: Path | bytes, opset: int, target: int) -> Path | bytes:
    """Return the model in the target opset, or as it is if its operators are the same there."""
    model = onnx_file.read_whole(source)
    operators = {onnx_file.text(node.op_type) for node in onnx_file.nodes(model)}
    operators.discard("Reshape")  # onnxruntime still has the first version of this one.
    if not any(_has_changed(operator, opset, target) for operator in operators):
        return source
    try:
        for node in onnx_file.nodes(model):
            if {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute}:
                # ONNX's converter accepts such a node, but broadcasts along the wrong axis.
                raise ConvertError(f"its {node.op_type} broadcasts along a chosen axis")
        # The last step needs shapes, and ONNX infers those only from opset 6 on.
        model = convert_version(model, target - 1)
        return bytes(convert_version(model, target).SerializeToString())
    except Exception as error:  # The converter raises its own errors, and RuntimeError.
        reason = str(error).rpartition("failed: ")[2].strip()
        problem = f"uses ONNX opset {opset}, which is too old to run, and cannot be upgraded"
        hint = f"download a later version of the model, or export it with opset {target} or later"
        raise ModelError(f"{name} {problem}: {reason}", hint=hint) from error


def _has_changed(operator: str, opset: int, target: int) -> bool:
    known = onnx.defs.has(operator, target)  # A custom operator is for the device to refuse.
    return known and onnx.defs.get_schema(operator, target).since_version > opset
