"""Taking the guard out of a model that `optimize` made, for a runner that has its own."""

import onnx
from onnx import helper

from infer_cli.formats.rewriting import copy_of, needed, set_nodes


def remove_guard(model: onnx.ModelProto) -> None:
    """Edit the model in place, so that it gives the int8 scores of every image."""
    nodes = [
        helper.make_node("Identity", node.input[:1], node.output)
        if node.output[:1] == ["guard/merged"]
        else node
        for node in model.graph.node
    ]
    kept = needed(nodes, [output.name for output in model.graph.output])
    set_nodes(model.graph, [copy_of(node) for node in kept])
