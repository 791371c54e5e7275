"""A float graph that is easy to rewrite, cut where the classes get their scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from infer_cli.devices import runtime
from infer_cli.errors import ModelError
from infer_cli.formats import onnx_file
from infer_cli.formats.rewriting import needed, reads, widen_to_float32
from infer_cli.formats.tape import IR_VERSION
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.version import __version__

_OLDEST_OPSET = 13  # The first with a scale for each channel.
_MOST_PARAMETERS = 400_000_000  # Both copies, at 5 bytes for each, have to fit in one message.
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"}
# Operators that leave the order of the classes as it is, or only report it.
_AFTER_SCORES = {
    *("Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "TopK", "ZipMap"),
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
}
_SQUASHING = {"Softmax", "Sigmoid"}


@dataclass(frozen=True)
class Network:
    """`body` computes `scores` from `input`, and `tail` computes `outputs` from `scores`."""

    input: onnx.ValueInfoProto
    body: list[NodeProto]
    scores: str
    tail: list[NodeProto]
    outputs: list[onnx.ValueInfoProto]
    constants: dict[str, Array]
    opsets: list[onnx.OperatorSetIdProto]
    gives_probabilities: bool
    """The scores are past a softmax that is spelt out, and so could not be cut off."""

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.body:
            for name in dict.fromkeys(reads(node)):
                found[name].append(node)
        return found

    def with_body(self, body: list[NodeProto], constants: dict[str, Array]) -> "Network":
        return replace(self, body=body, constants=self.constants | constants)

    def initializers(self, nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
        for name in dict.fromkeys(name for node in nodes for name in reads(node)):
            if name in self.constants:
                yield numpy_helper.from_array(self.constants[name], name)

    def showing(self, names: Iterable[str]) -> onnx.ModelProto:
        """The body as a model whose outputs are these float tensors."""
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        return self.model(needed(self.body, [output.name for output in outputs]), outputs)

    def model(self, nodes: list[NodeProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        least = helper.find_min_ir_version_for(self.opsets, ignore_unknown=True)
        model = helper.make_model(
            helper.make_graph(nodes, "main", [self.input], outputs),
            ir_version=max(IR_VERSION, least),
            opset_imports=self.opsets,
            producer_name="infer-cli",
            producer_version=__version__,
        )
        model.graph.initializer.extend(self.initializers(nodes))
        return model


def network_of(spec: Spec) -> Network:
    model = _simplified(spec)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    producers = {name: node for node in nodes for name in node.output}

    scores, squashed = spec.output.tensor.name, False
    while (node := producers.get(scores)) and node.op_type in _AFTER_SCORES:
        scores, squashed = node.input[0], squashed or node.op_type in _SQUASHING
    # A name of its own, because the scores may be an output too.
    source, scores = scores, f"{scores}/scores"
    body = [*needed(nodes, [source]), helper.make_node("Identity", [source], [scores])]
    for node in body:
        for names in (node.input, node.output):
            names[:] = [f"{source}/raw" if name == source else name for name in names]

    tail = [helper.make_node("Identity", [scores], [source])]
    known = {source, spec.input.tensor.name, *constants}
    for node in nodes:
        weighs = node.op_type in ("Conv", "Gemm", "MatMul")
        if not weighs and known.issuperset(reads(node)) and known.isdisjoint(node.output):
            tail.append(node)
            known.update(node.output)
    outputs = [_copy(output) for output in graph.output if output.name in known]
    if spec.output.tensor.name not in known:  # Its shape, say, is worked out from the features.
        tail[1:] = needed(nodes, [spec.output.tensor.name], given={source})
        outputs = [_copy(o) for o in graph.output if o.name == spec.output.tensor.name]
    domains = {node.domain for node in onnx_file.nodes(model)}
    return Network(
        _copy(next(value for value in graph.input if value.name == spec.input.tensor.name)),
        body,
        scores,
        needed(tail, [output.name for output in outputs]),
        outputs,
        constants,
        [
            helper.make_opsetid(o.domain, o.version)
            for o in model.opset_import
            if o.domain in domains
        ],
        spec.output.meaning == "probabilities" and not squashed,
    )


def _copy(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A part of a message keeps all of it alive, weights included."""
    return onnx.ValueInfoProto.FromString(value.SerializeToString())


def _simplified(spec: Spec) -> onnx.ModelProto:
    """In float32 and a recent opset, with its constants and batch norms folded."""
    name, summary = spec.graph.name, spec.graph.summary
    if _QUANTIZED & set(summary["operators"]):
        raise ModelError(f"{name} is quantised already", hint="optimize the float model")
    if summary["parameters"] > _MOST_PARAMETERS:
        raise ModelError(
            f"{name} has {summary['parameters']:,} parameters, and one ONNX file has room for "
            f"an int8 and a float copy of {_MOST_PARAMETERS:,}"
        )
    model = spec.graph.to_onnx()
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [_copy(value) for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")  # A weight that is also an input cannot be folded.
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    if (summary["opset"] or _OLDEST_OPSET) < _OLDEST_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        except Exception as error:  # It raises its own errors, and RuntimeError.
            raise ModelError(
                f"{name} uses opset {summary['opset']}, and cannot be raised to {_OLDEST_OPSET}: "
                f"{error}",
                hint=f"export it with opset_version={_OLDEST_OPSET} or later",
            ) from error
    widen_to_float32(model)
    data, model = model.SerializeToString(), onnx.ModelProto()
    model.ParseFromString(runtime.simplified(data, name))
    return model
