"""The rules for a layer norm, and for a matrix product with its bias."""

from onnx import NodeProto

from infer_cli.devices.cuda.fusion.matching import Matcher, either_way, in_place_of
from infer_cli.formats.rewriting import attributes


def linear(graph: Matcher, node: NodeProto) -> NodeProto | None:
    """MatMul(x, weights) + bias"""
    for name, bias in either_way(node) if node.op_type == "Add" else ():
        if (product := graph.private(name, "MatMul")) and bias in graph.constants:
            weights = graph.constants.get(product.input[1])
            is_matrix = weights is not None and weights.ndim == 2 and weights.dtype.kind == "f"
            if (
                weights is not None
                and is_matrix
                and graph.constants[bias].shape == weights.shape[1:]
            ):
                return in_place_of(node, "Linear", [*product.input, bias])
    return None


def linear_with_gelu(graph: Matcher, node: NodeProto) -> NodeProto | None:
    if node.op_type != "Gelu" or not (layer := graph.private(node.input[0], "Linear")):
        return None
    return in_place_of(
        node, "Linear", layer.input, gelu=attributes(node).get("approximate", "none")
    )


def layer_norm(graph: Matcher, node: NodeProto) -> NodeProto | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift, along one axis."""
    for name, shift in either_way(node) if node.op_type == "Add" else ():
        product = graph.private(name, "Mul") if shift in graph.constants else None
        for plain, scale in either_way(product) if product else ():
            if scale in graph.constants and (found := _standardized(graph, plain)):
                x, axis, epsilon = found
                return in_place_of(node, "AxisNorm", [x, scale, shift], axis=axis, epsilon=epsilon)
    return None


def _standardized(graph: Matcher, name: str) -> tuple[str, int, float] | None:
    """Return the input, the axis and epsilon, if the value has been given a variance of 1."""
    for centred, spread in _as_quotient(graph, name):
        root = graph.producer(spread, "Sqrt")
        total = root and graph.producer(root.input[0], "Add")
        found = _centred(graph, centred)
        for variance, small in either_way(total) if total and found else ():
            squares, axis = _mean_of(graph, variance)
            epsilon, base = graph.number(small), _base_of_square(graph, squares)
            if found and epsilon is not None and _centred(graph, base) == (found[0], axis) == found:
                return *found, epsilon
    return None


def _as_quotient(graph: Matcher, name: str) -> list[tuple[str, str]]:
    if quotient := graph.private(name, "Div"):
        return [(quotient.input[0], quotient.input[1])]
    pairs = either_way(product) if (product := graph.private(name, "Mul")) else ()
    inverses = ((above, graph.producer(below, "Reciprocal")) for above, below in pairs)
    return [(above, inverse.input[0]) for above, inverse in inverses if inverse]


def _centred(graph: Matcher, name: str) -> tuple[str, int] | None:
    """Return x and the axis, if the value is x - mean(x)."""
    if not (difference := graph.producer(name, "Sub")):
        return None
    x, axis = _mean_of(graph, difference.input[1])
    return (x, axis) if x == difference.input[0] else None


def _mean_of(graph: Matcher, name: str) -> tuple[str, int]:
    """Return the input and the axis of a mean that keeps its one axis, or else an empty name."""
    if not (mean := graph.producer(name, "ReduceMean")):
        return "", 0
    settings = attributes(mean)
    axes = graph.constants.get(mean.input[1], ()) if mean.input[1:] else settings.get("axes", ())
    is_plain = len(axes) == 1 and settings.get("keepdims", 1)
    return (mean.input[0], int(min(axes))) if is_plain else ("", 0)


def _base_of_square(graph: Matcher, name: str) -> str:
    if not (node := graph.producer(name, "Pow", "Mul")):
        return ""
    base, other = node.input
    exponent = graph.constants.get(other)
    is_two = exponent is not None and exponent.shape in ((), (1,)) and exponent.item() == 2
    return str(base) if (is_two if node.op_type == "Pow" else base == other) else ""
