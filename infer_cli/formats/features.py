"""Cutting a graph so that it gives a vector of features for each image."""

from typing import NamedTuple

import onnx
from onnx import NodeProto

from infer_cli.formats.endings import Ending
from infer_cli.formats.graph import EMBEDDING, OPTIMIZED, UNCUT
from infer_cli.formats.rewriting import probability_sums, reads

_LINEAR = ("Gemm", "MatMul", "Conv")
_SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "TopK", "ZipMap")
# What may come between the last linear layer and the output. Each has one input that varies.
_AFTER_LAST_LAYER = (
    *_SQUASHING,
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout"),
    *("Add", "Mul", "Div", "QuantizeLinear", "DequantizeLinear", "GlobalAveragePool"),
)


class _Cut(NamedTuple):
    value: str
    rank: int | None  # 3 for tokens, and 4 for a feature map. Both are averaged.
    feeds_last_layer: bool = False


def end_at_features(model: onnx.ModelProto, output: str, before_last_layer: bool) -> None:
    """Edit the model in place."""
    cut = _before_last_layer(model.graph, output) if before_last_layer else None
    is_uncut = before_last_layer and not (cut and cut.feeds_last_layer)
    if cut is None:
        declared = next(value for value in model.graph.output if value.name == output)
        cut = _Cut(output, len(declared.type.tensor_type.shape.dim))
    ending = Ending(model)
    x = ending.as_float(cut.value)
    if cut.rank in (3, 4):
        x = ending.mean(x, 1) if cut.rank == 3 else ending.op("GlobalAveragePool", x)
    ending.finish(ending.op("Flatten", x, axis=0 if cut.rank == 1 else 1), EMBEDDING, None)
    # What optimize measured is about the classes, which have gone.
    kept = {entry.key: entry.value for entry in model.metadata_props if entry.key != OPTIMIZED}
    onnx.helper.set_model_props(model, kept | ({UNCUT: "1"} if is_uncut else {}))


def _before_last_layer(graph: onnx.GraphProto, output: str) -> _Cut | None:
    """Go back from an output to the input of its last linear layer.

    If no such layer is in reach, the logits have to do. None means the output itself.
    """
    producers = {name: node for node in graph.node for name in node.output}
    varying = _varying_values(graph)
    sums = probability_sums(graph.node, {tensor.name for tensor in graph.initializer})

    def made_by(name: str) -> str:
        return producers[name].op_type if name in producers else ""

    name, logits = output, None
    for _ in producers:  # A damaged graph may hold a cycle.
        if (node := producers.get(name)) is None:
            break
        inputs = [value for value in node.input if value in varying]
        if node.op_type in _LINEAR and inputs == node.input[:1]:
            if name not in sums:
                return _Cut(inputs[0], 4 if node.op_type == "Conv" else None, True)
        elif not _leads_to_last_layer(node, [*map(made_by, inputs)]):
            break
        name = inputs[0]
        logits = _Cut(name, None) if node.op_type in _SQUASHING else logits
    return logits


def _leads_to_last_layer(node: NodeProto, makers_of_inputs: list[str]) -> bool:
    if node.op_type == "Add" and makers_of_inputs == ["Gemm", "Gemm"]:  # A distilled model's heads.
        return True
    return node.op_type in _AFTER_LAST_LAYER and len(makers_of_inputs) == 1


def _varying_values(graph: onnx.GraphProto) -> set[str]:
    """Return the names of the values that depend on the image, and not only on its shape."""
    varying = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(reads(node)):
            varying.update(node.output)
    return varying
