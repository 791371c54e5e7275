"""Taking apart a guarded model that `optimize` made, for a runner that has a guard of its own."""

import onnx
from onnx import NodeProto, helper

from infer_cli.formats.rewriting import attributes, copy_of, needed, reads, set_nodes


def keep_int8(model: onnx.ModelProto) -> None:
    """Edit the model in place, so that it gives the int8 scores of every image."""
    _keep_needed(model, _bypassed(list(model.graph.node), "guard/merged"))


def keep_float(model: onnx.ModelProto) -> None:
    """Edit the model in place, so that it gives the float scores of every image."""
    nodes = list(model.graph.node)
    branch = attributes(_producer(nodes, "guard/updates"))["then_branch"]
    inner = _bypassed(list(branch.node), "guard/images")
    float_scores = _producer(inner, "guard/float_rows").input[0]
    last = next(node for node in nodes if node.input[:1] == ["guard/merged"])
    link = helper.make_node("Identity", [float_scores], last.output)
    model.graph.initializer.extend(branch.initializer)
    _keep_needed(model, [*inner, link, *nodes[nodes.index(last) + 1 :]])


def _producer(nodes: list[NodeProto], name: str) -> NodeProto:
    return next(node for node in nodes if name in node.output)


def _bypassed(nodes: list[NodeProto], name: str) -> list[NodeProto]:
    """Replace the node that computes `name`, if there is one, by its first input."""
    return [
        helper.make_node("Identity", node.input[:1], [name]) if name in node.output else node
        for node in nodes
    ]


def _keep_needed(model: onnx.ModelProto, nodes: list[NodeProto]) -> None:
    graph = model.graph
    set_nodes(graph, [copy_of(node) for node in needed(nodes, [out.name for out in graph.output])])
    used = {name for node in graph.node for name in reads(node)}
    for number in reversed(range(len(graph.initializer))):
        if graph.initializer[number].name not in used:
            del graph.initializer[number]
