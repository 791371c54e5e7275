"""Helpers for reading and editing graphs, shared by the converters, devices and the quantiser.

A graph that is being edited is a list of ONNX's own `NodeProto`s, in the order in which they run.
Its weights are NumPy arrays in a dict beside it, because protobuf copies whatever it is given.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import onnx
from google.protobuf.message import Message
from onnx import NodeProto, helper

from infer_cli.formats.onnx_file import subgraphs
from infer_cli.support.version import __version__

_Proto = TypeVar("_Proto", bound=Message)
_RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def copy_of(proto: _Proto) -> _Proto:
    """Return a deep copy. A mere part of a model would keep all of it alive, weights included."""
    return type(proto).FromString(proto.SerializeToString())


def attributes(node: NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values."""
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def set_attribute(node: NodeProto, name: str, value: object) -> None:
    entry = next((old for old in node.attribute if old.name == name), None) or node.attribute.add()
    entry.CopyFrom(helper.make_attribute(name, value))


def set_nodes(graph: onnx.GraphProto, nodes: list[NodeProto]) -> None:
    del graph.node[:]
    graph.node.extend(nodes)


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield each node, followed by the nodes of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def reads(node: NodeProto) -> Iterator[str]:
    """Yield the names of a node's inputs, and of the outer values that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {t.name for t in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in reads(inner) if name not in local)
        yield from (value.name for value in graph.output if value.name not in local)


def needed(
    nodes: Sequence[NodeProto], outputs: Iterable[str], known: Collection[str] = ()
) -> list[NodeProto]:
    """Return the nodes that it takes to compute `outputs`, if the `known` values are at hand."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if any(name in wanted and name not in known for name in node.output):
            wanted.update(reads(node))
            kept.append(node)
    return kept[::-1]


def rename_values(nodes: Iterable[NodeProto], new_name: Callable[[str], str | None]) -> None:
    """Rename values in place, in subgraphs too. Where `new_name` returns None, a name stays."""
    for node in walk(nodes):
        for names in (node.input, node.output):
            names[:] = [name and (new_name(name) or name) for name in names]
        for graph in subgraphs(node):
            for values in (graph.input, graph.output, graph.value_info, graph.initializer):
                for value in values:
                    value.name = new_name(value.name) or value.name


def prefixed(nodes: Iterable[NodeProto], prefix: str, kept: Collection[str]) -> list[NodeProto]:
    """Return copies in which each node's name, and each value's but the `kept`, has a prefix."""
    copies = [copy_of(node) for node in nodes]
    rename_values(copies, lambda name: None if name in kept else prefix + name)
    for node in walk(copies):
        node.name = node.name and prefix + node.name
    return copies


def make_model(graph: onnx.GraphProto, **fields: Any) -> onnx.ModelProto:
    """Build a model that names infer-cli as its producer."""
    fields |= {"producer_name": "infer-cli", "producer_version": __version__}
    return helper.make_model(graph, **fields)


def probability_sums(nodes: Iterable[NodeProto], constants: Collection[str]) -> set[str]:
    """Return the outputs of the layers with constant weights that add up a softmax's results."""
    probabilities, sums = set[str](), set[str]()
    for node in nodes:
        reads_them = not probabilities.isdisjoint(node.input[:1])
        is_layer = node.op_type in ("MatMul", "Gemm") and all(
            x in constants for x in node.input[1:]
        )
        if reads_them and is_layer:
            sums.update(node.output)
        if node.op_type == "Softmax" or (reads_them and (is_layer or node.op_type in _RESHAPING)):
            probabilities.update(node.output)
    return sums
