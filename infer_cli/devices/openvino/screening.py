"""Finding what OpenVINO cannot run in a graph. This reads the ONNX, so its result is cached."""

import re
from collections.abc import Iterator

import onnx

from infer_cli.devices.interface import Refusal
from infer_cli.devices.openvino.library import error_text
from infer_cli.devices.openvino.reading import read_model
from infer_cli.formats import onnx_file
from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_file import text

# OpenVINO tells which nodes it could not convert only in the text of its error.
_UNKNOWN_OPERATORS = r"(?:No conversion rule found for|the following ONNX) operations: (.*)"
_FAILED_NODE = (
    r"(?s)While validating ONNX node '<Node\((\w+)\): (.*?)>':(.*?)(?=\n-- |\nSummary|\Z)"
)


def screen(graph: Graph) -> tuple[list[Refusal], str | None]:
    """Return the nodes that OpenVINO cannot run, or else any reason that is not about a node."""
    model = onnx_file.read_structure(graph.onnx_source(), graph.name)
    if refusals := list(_unusual_tensors(graph, model)):
        return refusals, None
    try:
        _check_structure(model)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
        return [], f"it is not valid ONNX: {error_text(error)}"
    try:
        converted = read_model(graph)
    except RuntimeError as error:
        refusals = list(_unconverted_nodes(model, str(error)))
        return refusals, None if refusals else error_text(error)
    if len(converted.outputs) != len(graph.outputs):
        return [], "OpenVINO changes the number of its outputs"
    return [], None


def _unusual_tensors(graph: Graph, model: onnx.ModelProto) -> Iterator[Refusal]:
    """Refuse inputs and outputs other than arrays of NumPy's own real numbers and booleans."""
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            if tensor.dtype.kind in "biuf" and tensor.dtype.isbuiltin == 1:
                continue
            holds = "not a tensor of numbers" if tensor.dtype.kind == "O" else tensor.dtype
            users = (n for n in model.graph.node if tensor.name in getattr(n, role))
            node = next(users, onnx.NodeProto(op_type="Identity", name=tensor.name))
            yield _refusal(node, f"the {role} {tensor.name} is {holds}")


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
        operator, name = text(node.op_type), text(node.name) or ", ".join(map(text, node.output))
        if (f"{text(node.domain)}.{operator}" if node.domain else operator) in unknown:
            yield _refusal(node, "OpenVINO lacks the operator")
        elif (operator, name) in failed:
            yield _refusal(node, error_text(failed[operator, name]))


def _refusal(node: onnx.NodeProto, reason: str) -> Refusal:
    return Refusal(text(node.op_type), text(node.name), reason)
