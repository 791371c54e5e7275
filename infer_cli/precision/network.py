"""A float graph that is easy to rewrite, cut where the classes get their scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from infer_cli.formats import onnx_file
from infer_cli.formats.rewriting import (
    WEIGHTED_OPERATORS,
    copy_of,
    make_model,
    needed,
    reads,
    rename_values,
)
from infer_cli.formats.tape import IR_VERSION
from infer_cli.precision.simplifying import simplified
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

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
        graph = helper.make_graph(nodes, "main", [self.input], outputs)
        model = make_model(graph, ir_version=max(IR_VERSION, least), opset_imports=self.opsets)
        model.graph.initializer.extend(self.initializers(nodes))
        return model


def network_of(spec: Spec) -> Network:
    model = simplified(spec.graph)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [copy_of(node) for node in graph.node]
    producers = {name: node for node in nodes for name in node.output}

    scores, squashed = spec.output.tensor.name, False
    while (node := producers.get(scores)) and node.op_type in _AFTER_SCORES:
        scores, squashed = node.input[0], squashed or node.op_type in _SQUASHING
    # A name of its own, because the scores may be an output too.
    source, scores = scores, f"{scores}/scores"
    body = [*needed(nodes, [source]), helper.make_node("Identity", [source], [scores])]
    rename_values(body, {source: f"{source}/raw"}.get)

    tail = [helper.make_node("Identity", [scores], [source])]
    known = {source, spec.input.tensor.name, *constants}
    for node in nodes:
        weighs = node.op_type in WEIGHTED_OPERATORS
        if not weighs and known.issuperset(reads(node)) and known.isdisjoint(node.output):
            tail.append(node)
            known.update(node.output)
    outputs = [copy_of(output) for output in graph.output if output.name in known]
    if spec.output.tensor.name not in known:  # Its shape, say, is worked out from the features.
        tail[1:] = needed(nodes, [spec.output.tensor.name], known={source})
        outputs = [copy_of(o) for o in graph.output if o.name == spec.output.tensor.name]
    domains = {node.domain for node in onnx_file.nodes(model)}
    return Network(
        copy_of(next(value for value in graph.input if value.name == spec.input.tensor.name)),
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
