"""What the rest of the program needs to know of an ONNX model, as JSON.

The summary is cached, so that a run from a cached model imports neither onnx nor protobuf.
"""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

import onnx

from infer_cli.formats import onnx_file
from infer_cli.formats.input_scaling import input_scaling, quantized_range, small_constant
from infer_cli.formats.onnx_file import nodes, subgraphs, tensors, text
from infer_cli.formats.rewriting import probability_sums
from infer_cli.formats.training_mode import training_layers

# Operators whose result is the same kind of score as their first input.
_KEEPS_MEANING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "Dropout"),
    *("QuantizeLinear", "DequantizeLinear", "GlobalAveragePool", "AveragePool", "ReduceMean"),
    *("ZipMap", "Gather", "Slice", "ScatterND", "QLinearGlobalAveragePool"),
}
_LINEAR = {"Gemm", "MatMul", "Conv", "QGemm", "QLinearMatMul", "QLinearConv", "BatchNormalization"}
_LINEAR |= {"QLinearAdd"}
# The operators that give quantised values, and which input is their scale. The zero point is next.
_SCALE_INPUTS = {"QuantizeLinear": 1, "QLinearSoftmax": 3, "QLinearSigmoid": 3, "QLinearAdd": 6}
_SCALE_INPUTS |= {"QLinearMatMul": 6, "QLinearConv": 6, "QGemm": 7, "QLinearGlobalAveragePool": 3}
_KEEPS_LAYOUT = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad", "Resize", "Clip"}
_KEEPS_LAYOUT |= {"QuantizeLinear", "DequantizeLinear"}
_LARGEST_SHAPE_CONSTANT = 1024


def summarize(model: onnx.ModelProto) -> dict[str, Any]:
    """Return the summary of a model. Its large weights may be cleared in the process."""
    graph = model.graph
    functions = {(function.domain, function.name) for function in model.functions}
    custom = [n for n in nodes(model) if n.domain and (n.domain, n.op_type) not in functions]
    spans = (span for _, span in onnx_file.external_tensors(model))
    ends = sorted((span.offset + span.length, span.location) for span in spans)
    summary: dict[str, Any] = {
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "ir_version": model.ir_version,
        "opset": next((o.version for o in model.opset_import if not o.domain), None),
        "metadata": {text(entry.key): text(entry.value) for entry in model.metadata_props},
        "operators": dict(Counter(text(node.op_type) for node in nodes(model)).most_common()),
        "custom_nodes": [[text(n.domain), text(n.op_type), text(n.name)] for n in custom],
        "shape_nodes": _shape_nodes(model),
        "training_layers": sorted({text(node.op_type) for node in training_layers(model)}),
        "external_files": {location: end for end, location in ends},
        "parameters": sum(math.prod(tensor.dims) for tensor in tensors(model)),
        "weight_bytes": sum(map(onnx_file.byte_count, tensors(model))),
    }
    tracer = _Tracer(model)
    summary["inputs"] = [
        _describe(value)
        | tracer.from_input(value.name)
        | {"scaling": input_scaling(model, value)}
        | {"quantized_range": quantized_range(graph, value.name)}
        for value in graph.input
        if value.name not in tracer.constants
    ]
    summary["outputs"] = [_describe(out) | tracer.from_output(out.name) for out in graph.output]
    return summary


def _shape_nodes(model: onnx.ModelProto) -> list[list[str]]:
    """Return the operator and name of each node that depends on no input's values, only shapes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    data, shape_nodes = {value.name for value in model.graph.input} - weights, []
    for node in nodes(model):
        may_read_data = data.intersection(node.input) or subgraphs(node)
        if may_read_data and node.op_type not in ("Shape", "Size"):
            data.update(node.output)
            data.update(value.name for graph in subgraphs(node) for value in graph.input)
        elif node.op_type != "Constant":
            shape_nodes.append([text(node.op_type), text(node.name)])
    return shape_nodes


def _describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    kind = onnx_file.dtype(value.type.tensor_type.elem_type)
    return {"name": text(value.name), "dtype": kind.name, "shape": _shape(value)}


def _shape(value: onnx.ValueInfoProto) -> list[int | None] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else None for d in value.type.tensor_type.shape.dim]


class _Tracer:
    """Follows the graph a little way in from either end."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.constants = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
        self._producers = {name: node for node in model.graph.node for name in node.output}

    def from_input(self, name: str) -> dict[str, Any]:
        """Return the layout and channel count that an input's first convolution implies."""
        layout, reached = "NCHW", {name}
        for node in self._model.graph.node:
            if reached.isdisjoint(node.input):
                continue
            if node.op_type == "Conv" and len(node.input) > 1:
                kernel = self.constants.get(node.input[1], ())
                groups = _attribute(node, "group") or 1
                channels = kernel[1] * groups if len(kernel) == 4 else None
                return {"layout": layout, "channels": channels}
            if node.op_type == "Transpose" and _attribute(node, "perm") == [0, 3, 1, 2]:
                layout = "NHWC"
            elif node.op_type not in _KEEPS_LAYOUT:
                continue
            reached.update(node.output)
        return {"layout": layout, "channels": None}

    def from_output(self, name: str) -> dict[str, Any]:
        """Return what the end of the graph says about an output.

        `ending` is the last operator that changes the values' meaning, or `Linear` for any layer
        with weights. `classes` is how many an ArgMax or TopK picks from. `keys` are a ZipMap's.
        `quantization` is the scale and zero point of an output that is quantised.
        """
        facts: dict[str, Any] = {"ending": None, "classes": None, "keys": None}
        facts["quantization"] = self._quantization(name)
        if (last := self._producers.get(name)) and last.op_type == "ZipMap":
            keys = _attribute(last, "classlabels_strings") or _attribute(last, "classlabels_int64s")
            facts["keys"] = [text(key) for key in keys or []]
        node, name = self._last_meaningful(name)
        if node is None:
            return facts
        facts["ending"] = text(node.op_type)
        if node.op_type in _LINEAR:
            before, _ = self._last_meaningful(node.input[0])
            mixes_probabilities = before is not None and before.op_type == "Softmax"
            mixes_probabilities |= name in probability_sums(self._model.graph.node, self.constants)
            facts["ending"] = None if mixes_probabilities else "Linear"
        elif node.op_type == "TopK" and name == node.output[0]:
            facts["ending"] = "TopKValues"
        elif node.op_type in ("ArgMax", "TopK"):
            facts["classes"] = self._class_count(node.input[0])
        return facts

    def _quantization(self, name: str) -> list[float] | None:
        for _ in self._producers:  # A damaged graph may hold a cycle.
            if (node := self._producers.get(name)) is None or not node.input:
                break
            if (at := _SCALE_INPUTS.get(node.op_type)) is not None:
                names = [*node.input[at : at + 2], "", ""][:2]
                scale, zero = (small_constant(self._model.graph, other) for other in names)
                if scale is None or scale.size != 1 or (names[1] and zero is None):
                    break
                return [float(scale.item()), 0 if zero is None else int(zero.flat[0])]
            if node.op_type not in _KEEPS_MEANING - {"DequantizeLinear"}:
                break
            name = node.input[0]
        return None

    def _last_meaningful(self, name: str) -> tuple[onnx.NodeProto | None, str]:
        """Go back from a value to the last node that changes its meaning; name its output too."""
        for _ in self._producers:  # A damaged graph may hold a cycle.
            node = self._producers.get(name)
            if node is None or not node.input:
                break
            varying = [other for other in node.input if other not in self.constants]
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

    def _class_count(self, name: str) -> int | None:
        for tensor in self._model.graph.initializer:
            if math.prod(tensor.dims) > _LARGEST_SHAPE_CONSTANT:
                tensor.ClearField("raw_data")
        with suppress(Exception):  # Shape inference is optional here, and fails in many ways.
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
