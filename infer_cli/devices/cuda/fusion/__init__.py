"""Replacing the nodes in which exporters spell an operation out by a single node.

Each node costs a pass over the card's memory, so a spelt-out GELU takes longer than the matrix
product before it. operators/fused.py runs the nodes that are made here.
"""

from onnx import NodeProto

from infer_cli.devices.cuda.fusion.activations import ActivationFinder
from infer_cli.devices.cuda.fusion.attention import attention
from infer_cli.devices.cuda.fusion.layers import linear, linear_with_gelu
from infer_cli.devices.cuda.fusion.matching import Matcher
from infer_cli.devices.cuda.fusion.norms import LayerNormFinder
from infer_cli.devices.lowering import LoweredGraph
from infer_cli.formats.rewriting import needed


def fused(lowered: LoweredGraph) -> list[NodeProto]:
    """A rule is given each node in turn. It may return one that computes the same result."""
    nodes = lowered.nodes
    for rule in (ActivationFinder(), LayerNormFinder(), attention, linear, linear_with_gelu):
        graph = Matcher(nodes, lowered)
        on_card = (node.output[0] in lowered.varying for node in nodes)
        nodes = [(is_on and rule(graph, node)) or node for node, is_on in zip(nodes, on_card)]
        nodes = needed(nodes, lowered.outputs)
    return nodes
