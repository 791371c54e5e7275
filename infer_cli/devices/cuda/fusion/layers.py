"""The rules for a matrix product with its bias and its GELU."""

from onnx import NodeProto

from infer_cli.devices.cuda.fusion.matching import Matcher, either_way, in_place_of
from infer_cli.formats.rewriting import attributes


def linear(graph: Matcher, node: NodeProto) -> NodeProto | None:
    """MatMul(x, weights) + bias"""
    for name, bias in either_way(node) if node.op_type == "Add" else ():
        product = graph.private(name, "MatMul")
        if product and product.input[1] in graph.constants and bias in graph.constants:
            weights, biases = graph.constants[product.input[1]], graph.constants[bias]
            if (
                weights.ndim == 2
                and weights.dtype.kind == "f"
                and biases.shape == weights.shape[1:]
            ):
                return in_place_of(node, "Linear", [*product.input, bias])
    return None


def linear_with_gelu(graph: Matcher, node: NodeProto) -> NodeProto | None:
    if node.op_type != "Gelu" or not (layer := graph.private(node.input[0], "Linear")):
        return None
    return in_place_of(
        node, "Linear", layer.input, gelu=attributes(node).get("approximate", "none")
    )
