"""`Network`: a classifier's graph, cut in two at the tensor that holds the class scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.formats import onnx_file
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.formats.rewriting import copy_of, make_model, needed, reads, rename_values
from infer_cli.formats.tape import IR_VERSION
from infer_cli.precision.decisions import Decision, decision_of
from infer_cli.precision.simplifying import simplified
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_SQUASHING = ("Softmax", "Sigmoid")
# Operators that leave the order of the classes as it is, or only report it.
_AFTER_SCORES = {
    *_SQUASHING,
    *("LogSoftmax", "ArgMax", "TopK", "ZipMap"),
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
}


class Batch(NamedTuple):
    """A network's input, whose first `count` samples are images and the rest padding."""

    tensor: Array
    count: int  # type: ignore[assignment]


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
    decision: Decision
    """How `scores` decide the answer. They are logits, unless a softmax is spelt out."""

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        consumers = defaultdict(list)
        for node in self.body:
            for name in dict.fromkeys(reads(node)):
                consumers[name].append(node)
        return consumers

    def initializers(self, nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
        """Yield the constants that these nodes read."""
        for name in dict.fromkeys(name for node in nodes for name in reads(node)):
            if name in self.constants:
                yield numpy_helper.from_array(self.constants[name], name)

    def on_cpu(
        self, names: Sequence[str], threads: int, streams: int = 1, device: str = "cpu"
    ) -> Model:
        """Build a runnable model of the body, whose outputs are these float tensors."""
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        data = self.model(needed(self.body, names), outputs).SerializeToString()
        graph = from_memory("the model under study", data)
        context = Context(device, precision="fp32", threads=threads)
        return Model.build(graph, context, streams=streams)

    def model(self, nodes: list[NodeProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        least = helper.find_min_ir_version_for(self.opsets, ignore_unknown=True)
        graph = helper.make_graph(nodes, "main", [self.input], outputs)
        model = make_model(graph, ir_version=max(IR_VERSION, least), opset_imports=self.opsets)
        model.graph.initializer.extend(self.initializers(nodes))
        return model


def network_of(spec: Spec) -> Network:
    """Simplify a classifier's graph, and cut it before any softmax or reshaping of its scores."""
    model = simplified(spec.graph)
    graph, input_name, output_name = model.graph, spec.input.tensor.name, spec.output.tensor.name
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [copy_of(node) for node in graph.node]
    producers = {name: node for node in nodes for name in node.output}

    cut, squashing = output_name, None
    while (node := producers.get(cut)) and node.op_type in _AFTER_SCORES:
        cut = node.input[0]
        squashing = node.op_type if node.op_type in _SQUASHING else squashing
    scores = f"{cut}/scores"  # A name of its own, because the tensor may be an output too.
    body = [*needed(nodes, [cut]), helper.make_node("Identity", [cut], [scores])]
    rename_values(body, {cut: f"{cut}/raw"}.get)

    # The tail keeps whatever follows from the scores without a further layer.
    tail = [helper.make_node("Identity", [scores], [cut])]
    known = {cut, input_name, *constants}
    for node in nodes:
        is_layer = node.op_type in ("Conv", "Gemm", "MatMul")
        if not is_layer and known.issuperset(reads(node)) and known.isdisjoint(node.output):
            tail.append(node)
            known.update(node.output)
    if output_name not in known:  # Its shape, say, is worked out from the features.
        tail[1:], known = needed(nodes, [output_name], known={cut}), {output_name}
    outputs = [copy_of(output) for output in graph.output if output.name in known]
    domains = {node.domain for node in onnx_file.nodes(model)}
    return Network(
        input=copy_of(next(value for value in graph.input if value.name == input_name)),
        body=body,
        scores=scores,
        tail=needed(tail, [output.name for output in outputs]),
        outputs=outputs,
        constants=constants,
        opsets=[copy_of(opset) for opset in model.opset_import if opset.domain in domains],
        decision=decision_of(spec, squashing),
    )
