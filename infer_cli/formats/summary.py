"""What the rest of the program needs to know of an ONNX model, as JSON.

It is cached, so that a run from a cached model imports neither onnx nor protobuf.
"""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

import onnx

from infer_cli.formats.onnx_file import (
    byte_count,
    dtype,
    external_tensors,
    nodes,
    subgraphs,
    tensors,
    text,
)

# Operators whose result is the same kind of score as their first input.
_KEEPS_MEANING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "Dropout"),
    *("QuantizeLinear", "DequantizeLinear", "GlobalAveragePool", "AveragePool", "ReduceMean"),
    *("ZipMap", "Gather", "Slice", "ScatterND"),
}
_LINEAR = {"Gemm", "MatMul", "Conv", "QGemm", "QLinearMatMul", "QLinearConv", "BatchNormalization"}
_KEEPS_LAYOUT = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad", "Resize", "Clip"} | {
    "QuantizeLinear",
    "DequantizeLinear",
}
_LARGEST_SHAPE_CONSTANT = 1024


def summarize(model: onnx.ModelProto) -> dict[str, Any]:
    """Describe a model. Its weights may be dropped in the process."""
    graph = model.graph
    constants = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    functions = {(function.domain, function.name) for function in model.functions}
    ends = [(span.offset + span.length, span.location) for _, span in external_tensors(model)]
    summary: dict[str, Any] = {
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "ir_version": model.ir_version,
        "opset": next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), None),
        "metadata": {text(entry.key): text(entry.value) for entry in model.metadata_props},
        "operators": dict(Counter(text(node.op_type) for node in nodes(model)).most_common()),
        "custom_nodes": [
            [text(node.domain), text(node.op_type), text(node.name)]
            for node in nodes(model)
            if node.domain and (node.domain, node.op_type) not in functions
        ],
        "shape_nodes": _shape_nodes(model),
        "external_files": {location: end for end, location in sorted(ends)},
        "parameters": sum(math.prod(tensor.dims) for tensor in tensors(model)),
        "weight_bytes": sum(map(byte_count, tensors(model))),
    }
    walk = _Walk(model, constants)
    summary["inputs"] = [
        _value(value) | walk.start(value.name)
        for value in graph.input
        if value.name not in constants
    ]
    summary["outputs"] = [_value(value) | walk.ending(value.name) for value in graph.output]
    return summary


def _shape_nodes(model: onnx.ModelProto) -> list[list[str]]:
    """Those that see no more of the inputs than their shapes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    data, found = {value.name for value in model.graph.input} - weights, []
    for node in nodes(model):
        if node.op_type in ("Shape", "Size") or not (
            data.intersection(node.input) or subgraphs(node)
        ):
            found += [[text(node.op_type), text(node.name)]] * (node.op_type != "Constant")
        else:
            data.update(node.output)
            data.update(value.name for graph in subgraphs(node) for value in graph.input)
    return found


def _value(value: onnx.ValueInfoProto) -> dict[str, Any]:
    kind = dtype(value.type.tensor_type.elem_type)
    return {"name": text(value.name), "dtype": kind.name, "shape": _shape(value)}


def _shape(value: onnx.ValueInfoProto) -> list[int | None] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim]


class _Walk:
    """Follows the graph a little way in from either end."""

    def __init__(self, model: onnx.ModelProto, constants: dict[str, tuple[int, ...]]) -> None:
        self._model = model
        self._constants = constants
        self._producers = {name: node for node in model.graph.node for name in node.output}

    def start(self, name: str) -> dict[str, Any]:
        """The layout and channel count that an input's first convolution implies."""
        layout, reached = "NCHW", {name}
        for node in self._model.graph.node:
            if reached.isdisjoint(node.input):
                continue
            if node.op_type == "Conv" and len(node.input) > 1:
                kernel = self._constants.get(node.input[1], ())
                groups = _attribute(node, "group") or 1
                channels = kernel[1] * groups if len(kernel) == 4 else None
                return {"layout": layout, "channels": channels}
            if node.op_type == "Transpose" and _attribute(node, "perm") == [0, 3, 1, 2]:
                layout = "NHWC"
            elif node.op_type not in _KEEPS_LAYOUT:
                continue
            reached.update(node.output)
        return {"layout": layout, "channels": None}

    def ending(self, name: str) -> dict[str, Any]:
        """The operator that gives an output its meaning; `Linear` stands for all that weigh."""
        found: dict[str, Any] = {"ending": None, "classes": None, "keys": None}
        if (last := self._producers.get(name)) and last.op_type == "ZipMap":
            keys = _attribute(last, "classlabels_strings") or _attribute(last, "classlabels_int64s")
            found["keys"] = [text(key) for key in keys or []]
        node, name = self._last_step(name)
        if node is None:
            return found
        found["ending"] = text(node.op_type)
        if node.op_type in _LINEAR:
            before, _ = self._last_step(node.input[0])
            mixes_probabilities = before is not None and before.op_type == "Softmax"
            found["ending"] = None if mixes_probabilities else "Linear"
        elif node.op_type == "TopK" and name == node.output[0]:
            found["ending"] = "TopKValues"
        elif node.op_type in ("ArgMax", "TopK"):
            found["classes"] = self._width(node.input[0])
        return found

    def _last_step(self, name: str) -> tuple[onnx.NodeProto | None, str]:
        for _ in self._producers:  # A damaged graph may hold a cycle.
            node = self._producers.get(name)
            if node is None or not node.input:
                break
            varying = [other for other in node.input if other not in self._constants]
            if node.op_type == "Add" and len(varying) == 1:  # A bias, if something linear is next.
                before = self._producers.get(varying[0])
                if before is None or before.op_type not in _LINEAR:
                    return node, name
                name = varying[0]
            elif node.op_type in _KEEPS_MEANING:
                name = node.input[0]
            else:
                return node, name
        return None, name

    def _width(self, name: str) -> int | None:
        for tensor in self._model.graph.initializer:
            if math.prod(tensor.dims) > _LARGEST_SHAPE_CONSTANT:
                tensor.ClearField("raw_data")
        with suppress(Exception):  # Shape inference is a courtesy, and fails in many ways.
            graph = onnx.shape_inference.infer_shapes(self._model).graph
            for value in (*graph.value_info, *graph.output):
                if value.name == name and (shape := _shape(value)):
                    return max(size or 0 for size in shape[1:] or shape) or None
        return None


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    for attribute in node.attribute:
        if attribute.name == name:
            return list(attribute.ints) or list(attribute.strings) or attribute.i
    return None
