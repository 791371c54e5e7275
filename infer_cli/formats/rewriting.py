"""Small tools for changing an ONNX model that is already built."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from infer_cli.formats import onnx_file

_NARROW_OR_WIDE = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def attributes(node: NodeProto) -> dict[str, Any]:
    found = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in found.items()}


def reads(node: NodeProto) -> Iterator[str]:
    """Every outer value that a node or its subgraphs read."""
    yield from filter(None, node.input)
    for graph in onnx_file.subgraphs(node):
        own = {value.name for value in graph.input} | {t.name for t in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in reads(inner) if name not in own)
        yield from (value.name for value in graph.output if value.name not in own)


def needed(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Collection[str] = ()
) -> list[NodeProto]:
    """The nodes that it takes to compute `outputs`, when `given` are at hand."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if any(name in wanted and name not in given for name in node.output):
            wanted.update(reads(node))
            kept.append(node)
    return kept[::-1]


def renamed(nodes: Iterable[NodeProto], prefix: str, kept: Collection[str]) -> list[NodeProto]:
    """Copies in which every node's name, and every value's but the `kept`, has a prefix."""
    copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]

    def new(name: str) -> str:
        return name if not name or name in kept else prefix + name

    for node in (pending := list(copies)):
        node.name = node.name and prefix + node.name
        node.input[:], node.output[:] = map(new, node.input), map(new, node.output)
        for graph in onnx_file.subgraphs(node):
            for values in (graph.input, graph.output, graph.value_info, graph.initializer):
                for value in values:
                    value.name = new(value.name)
            pending += graph.node
    return copies


def widen_to_float32(model: onnx.ModelProto) -> None:
    """Have a model of other floats compute in float32. Its inputs and outputs keep their types."""
    graph = model.graph
    if not any(tensor.data_type in _NARROW_OR_WIDE for tensor in onnx_file.tensors(model)):
        return
    for tensor in onnx_file.tensors(model):
        if tensor.data_type in _NARROW_OR_WIDE:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    graph.ClearField("value_info")
    for node in onnx_file.nodes(model):
        for entry in node.attribute:
            if entry.name in ("to", "dtype") and entry.i in _NARROW_OR_WIDE:
                entry.i = TensorProto.FLOAT
        for inner in onnx_file.subgraphs(node):
            for value in (*inner.input, *inner.output, *inner.value_info):
                if value.type.tensor_type.elem_type in _NARROW_OR_WIDE:
                    value.type.tensor_type.elem_type = TensorProto.FLOAT

    def kind(value: onnx.ValueInfoProto) -> int:
        return value.type.tensor_type.elem_type

    ends = {v.name: f"{v.name}/float32" for v in (*graph.input, *graph.output)}
    ends = {
        v.name: ends[v.name] for v in (*graph.input, *graph.output) if kind(v) in _NARROW_OR_WIDE
    }
    for node in onnx_file.nodes(model):
        for names in (node.input, node.output):
            names[:] = [ends.get(name, name) for name in names]
    for value in graph.input:
        if value.name in ends:
            cast = helper.make_node("Cast", [value.name], [ends[value.name]], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)
    for value in graph.output:
        if value.name in ends:
            graph.node.append(
                helper.make_node("Cast", [ends[value.name]], [value.name], to=kind(value))
            )
