"""The kinds of node that OpenVINO accepts but computes wrongly, as of release 2026.5.

They were found by running ONNX's node tests, and by comparing with onnxruntime.
"""

from typing import Any

import onnx

from infer_cli.formats.input_scaling import small_constant
from infer_cli.formats.onnx_file import text

# Attributes that OpenVINO ignores or misreads, each with the one value for which that is harmless.
_ONLY_VALUES: dict[str, dict[str, object]] = {
    "Attention": {"left_window_size": -1, "right_window_size": -1},
    "DFT": {"onesided": 0},
    "MeanVarianceNormalization": {"epsilon": None},
    "Resize": {"antialias": 0, "exclude_outside": 0, "keep_aspect_ratio_policy": b"stretch"},
    "RoiAlign": {"mode": b"avg"},
    "SpaceToDepth": {"mode": b"DCR"},
    "Unique": {"sorted": 1},
}
# Likewise optional inputs, by position and name.
_MISREAD_INPUTS = {"Attention": (4, "past_key"), "DFT": (2, "axis"), "LSTM": (7, "P")}


def wrong_part(node: onnx.NodeProto, graph: onnx.GraphProto) -> str | None:
    """Name what OpenVINO would get wrong in this node of `graph`, if anything."""
    if node.domain not in ("", "ai.onnx"):
        is_quantized = node.domain == "com.microsoft" and text(node.op_type).startswith("QLinear")
        return "the operator" if is_quantized else None
    given = (entry for entry in node.attribute if not entry.ref_attr_name)
    attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in given}
    for name, harmless in _ONLY_VALUES.get(node.op_type, {}).items():
        if attributes.get(name, harmless) != harmless:
            return f"the attribute {name}"
    if node.op_type in _MISREAD_INPUTS:
        position, name = _MISREAD_INPUTS[node.op_type]
        if any(node.input[position : position + 1]):
            return f"the input {name}"
    match node.op_type, node.input[1:2]:
        case "BitShift" | "HammingWindow", _:
            return "the operator"
        case "MaxPool" | "AveragePool", _ if attributes.get("ceil_mode"):
            return _wrong_in_ceil_mode(node.op_type, attributes)
        case "QLinearConv", _ if not all(_is_one_value(name, graph) for name in node.input[4:6]):
            return "a scale for each channel"
        case "Tile", [repeats] if _is_input(repeats, graph):
            return "repeats that are an input of the model"
        case "Pad", [pads] if _is_input(pads, graph) or _crops_and_pads(pads, graph):
            return "pads that may crop one end of an axis and extend the other"  # It can crash.
    return None


def _wrong_in_ceil_mode(operator: str, attributes: dict[str, Any]) -> str | None:
    kernel = attributes.get("kernel_shape", [])
    rank = len(kernel)
    strides, dilations = (attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = attributes.get("pads", [0] * 2 * rank)
    if operator == "MaxPool":
        for size, stride, dilation, after in zip(kernel, strides, dilations, pads[rank:]):
            if after + stride > (size - 1) * dilation + 1:
                return "ceil_mode when the last window may start beyond the input"
        return None
    is_plain = not any(pads) and set(dilations) <= {1}
    if attributes.get("count_include_pad") and set(strides) != {1} and not is_plain:
        return "ceil_mode with count_include_pad"
    return None


def _is_input(name: str, graph: onnx.GraphProto) -> bool:
    is_declared = any(value.name == name for value in graph.input)
    return is_declared and all(tensor.name != name for tensor in graph.initializer)


def _is_one_value(name: str, graph: onnx.GraphProto) -> bool:
    value = small_constant(graph, name)
    return value is not None and value.size == 1


def _crops_and_pads(name: str, graph: onnx.GraphProto) -> bool:
    pads = small_constant(graph, name)
    if pads is None or pads.dtype.kind != "i" or pads.size % 2:
        return False
    before, after = pads.reshape(2, -1)
    return bool((before * after < 0).any())
