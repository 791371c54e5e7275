"""The rule for attention: MatMul(Softmax(MatMul(queries, keys) * scale + bias), values)."""

from onnx import NodeProto

from infer_cli.devices.cuda.fusion.matching import Matcher, either_way, in_place_of
from infer_cli.formats.rewriting import attributes


def attention(graph: Matcher, node: NodeProto) -> NodeProto | None:
    """Exporters scale the scores, the queries, or both queries and keys.

    Swin adds a bias, and then a mask for each window, between two Reshapes.
    """
    if node.op_type != "MatMul":
        return None
    guarded = _softmax_within_guard(graph, node.input[0])
    if not (softmax := guarded or graph.private(node.input[0], "Softmax")):
        return None
    scores, outer_shape, mask, inner_shape = softmax.input[0], "", "", ""
    if outer := graph.private(scores, "Reshape"):
        inside, mask = _without_addend(graph, outer.input[0])
        inner = graph.private(inside, "Reshape")
        if not inner or attributes(inner) != attributes(outer):
            return None
        scores, inner_shape, outer_shape = inner.input[0], inner.input[1], outer.input[1]
    scores, bias = _without_addend(graph, scores)
    scores, *of_scores = _without_factor(graph, scores)
    if not (product := graph.private(scores, "MatMul")):
        return None
    queries, *of_queries = _without_factor(graph, product.input[0])
    keys, *of_keys = _without_factor(graph, product.input[1])
    inputs = [queries, keys, node.input[1], bias, mask, inner_shape, outer_shape]
    inputs += [*of_scores, *of_queries, *of_keys]
    settings = {"axis": attributes(softmax).get("axis", -1), **(attributes(outer) if outer else {})}
    return in_place_of(node, "DotProductAttention", inputs, is_guarded=bool(guarded), **settings)


def _softmax_within_guard(graph: Matcher, name: str) -> NodeProto | None:
    """PyTorch writes Where(IsNaN(p), 0, p), which gives zeros for a row that is wholly masked."""
    if not (choice := graph.private(name, "Where")):
        return None
    condition, substitute, weights = choice.input
    check = graph.private(condition, "IsNaN")
    if check and check.input[0] == weights and graph.number(choice, substitute) == 0:
        return graph.producer(weights, "Softmax") if graph.uses(weights) == 2 else None
    return None


def _without_addend(graph: Matcher, name: str) -> tuple[str, str]:
    """Split a value into an earlier one, and what is added to that whatever the input, if any."""
    for rest, addend in either_way(total) if (total := graph.private(name, "Add")) else ():
        if addend not in graph.varying:
            return rest, addend
    return name, ""


def _without_factor(graph: Matcher, name: str) -> tuple[str, str, str]:
    """Split a value into an earlier one, and the numbers that multiply and divide that, if any."""
    if (quotient := graph.private(name, "Div")) and graph.is_one_value(quotient, quotient.input[1]):
        return quotient.input[0], "", quotient.input[1]
    for rest, factor in either_way(product) if (product := graph.private(name, "Mul")) else ():
        if product and graph.is_one_value(product, factor):
            return rest, factor, ""
    return name, "", ""
