"""Finding what OpenVINO cannot run in a graph. This reads the ONNX, so its result is cached."""

import re
from collections.abc import Iterator
from typing import Any

import onnx

from infer_cli.devices.interface import Refusal
from infer_cli.devices.openvino.library import core, error_text
from infer_cli.devices.openvino.reading import read_model, set_shapes
from infer_cli.devices.openvino.wrong_answers import wrong_part
from infer_cli.formats import onnx_file
from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_file import text

_INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TENSOR_TYPES = {"float32", "float16", "bool", *_INTEGER_TYPES}
# OpenVINO tells which nodes it could not convert only in the text of its error.
_UNKNOWN_OPERATORS = r"(?:No conversion rule found for|the following ONNX) operations: (.*)"
_FAILED_NODE = (
    r"(?s)While validating ONNX node '<Node\((\w+)\): (.*?)>':(.*?)(?=\n-- |\nSummary|\Z)"
)


def screen(graph: Graph) -> tuple[list[Refusal], str | None]:
    """Return the nodes that OpenVINO cannot run, or else any reason that is not about a node."""
    model = onnx_file.read_structure(graph.onnx_source(), graph.name)
    if refusals := [*_unusual_tensors(graph, model), *_miscomputed_nodes(model)]:
        return refusals, None
    try:
        _check_structure(model)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
        return [], f"it is not valid ONNX: {error_text(error)}"
    try:
        converted = read_model(graph)
        _try_unknown_ranks(graph, converted)
    except RuntimeError as error:
        refusals = list(_unconverted_nodes(model, str(error)))
        return refusals, None if refusals else error_text(error)
    if len(converted.outputs) != len(graph.outputs):
        return [], "OpenVINO changes the number of its outputs"
    return [], None


def _unusual_tensors(graph: Graph, model: onnx.ModelProto) -> Iterator[Refusal]:
    """Refuse inputs and outputs such as strings, sequences, and float64, which it would round."""
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            if tensor.dtype.name in _TENSOR_TYPES:
                continue
            holds = "not a tensor of numbers" if tensor.dtype.kind == "O" else tensor.dtype
            users = (n for n in model.graph.node if tensor.name in getattr(n, role))
            node = next(users, onnx.NodeProto(op_type="Identity", name=tensor.name))
            yield _refusal(node, f"the {role} {tensor.name} is {holds}")


def _miscomputed_nodes(model: onnx.ModelProto) -> Iterator[Refusal]:
    for node in onnx_file.nodes(model):
        if part := wrong_part(node, model.graph):
            yield _refusal(node, f"OpenVINO is unreliable with {part}")


def _try_unknown_ranks(graph: Graph, converted: Any) -> None:
    """Compile for a batch of one, if a tensor's rank is unknown. That often fails.

    A graph with a dynamic batch is otherwise compiled on its first run, too late to fall back.
    """
    shapes = [tensor.shape for tensor in graph.inputs if tensor.shape is not None]
    only_batch_varies = len(shapes) == len(graph.inputs) and all(None not in s[1:] for s in shapes)
    results = (output for node in converted.get_ops() for output in node.outputs())
    if only_batch_varies and any(result.get_partial_shape().rank.is_dynamic for result in results):
        set_shapes(converted, graph, tuple(tuple(size or 1 for size in s) for s in shapes))
        core().compile_model(converted, "CPU")


def _check_structure(model: onnx.ModelProto) -> None:
    """Run onnx's checker, since OpenVINO accepts some broken graphs. This empties the weights."""
    for tensor in onnx_file.tensors(model):
        for field, _ in tensor.ListFields():
            if field.name not in ("name", "data_type"):
                tensor.ClearField(field.name)
        tensor.dims.append(0)
    # The checker also asks for these things, which exporters omit and no engine needs.
    model.graph.name, model.ir_version = "main", max(4, min(model.ir_version, onnx.IR_VERSION))
    model.ClearField("metadata_props")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(model)


def _unconverted_nodes(model: onnx.ModelProto, message: str) -> Iterator[Refusal]:
    listed = ", ".join(re.findall(_UNKNOWN_OPERATORS, message)).split(", ")
    unknown = {re.sub(r"-\d+$", "", name.strip()) for name in listed}  # As in "Det-20".
    failed = {(kind, name): why for kind, name, why in re.findall(_FAILED_NODE, message)}
    for node in onnx_file.nodes(model):
        operator = text(node.op_type)
        if (f"{text(node.domain)}.{operator}" if node.domain else operator) in unknown:
            yield _refusal(node, "OpenVINO lacks the operator")
        for name in (node.name, *node.output[:1]):  # It calls a node by either.
            if reason := failed.get((operator, name)):
                yield _refusal(node, error_text(reason))
                break


def _refusal(node: onnx.NodeProto, reason: str) -> Refusal:
    return Refusal(text(node.op_type), text(node.name), reason)
