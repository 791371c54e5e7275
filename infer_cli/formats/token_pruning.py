"""Sparing a transformer the work on tokens that its classifier never reads.

An exported ViT runs its last block on all 197 tokens, and then takes the first. Whatever follows
the last attention treats each token alone, so it gives the same result on just that token. That
saves a sixteenth of the work of ViT-B.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from infer_cli.formats.old_opsets import opset_of
from infer_cli.formats.ranks import ranks_in
from infer_cli.formats.rewriting import attributes, reads, set_nodes

_TOKEN_AXIS = 1  # Of tensors that are shaped (batch, tokens, features).
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Tanh", "Sigmoid", "Relu", "Gelu"),
    *("Identity", "Cast"),
}
_LAST_AXIS = (-1, 2)
_OLDEST_OPSET = 13


def keep_first_token(model: onnx.ModelProto) -> None:
    """Where the graph takes only the first token, drop the others as early as it can."""
    graph = model.graph
    constants = _small_constants(graph)
    takers = [node for node in graph.node if _takes_first_token(node, constants)]
    if not takers or (opset_of(model) or 0) < _OLDEST_OPSET:
        return
    ranks = ranks_in(model)
    unread = Counter(name for node in graph.node for name in reads(node))
    unread.update(value.name for value in graph.output)
    # Going backwards, a node is pruned once all the readers of its result want just one token.
    for node in takers:
        unread[node.input[0]] -= 1
    wanted, pruned = {node.input[0] for node in takers}, list[NodeProto]()
    for node in reversed(graph.node):
        name, *more = node.output
        is_spare = name in wanted and not (unread[name] or more) and ranks.get(name) == 3
        if is_spare and (operands := _token_operands(node, ranks, constants)):
            pruned.append(node)
            wanted.update(operands)
            unread.subtract(operands)
    if any(node.op_type == "MatMul" for node in pruned):
        _slice_inputs(graph, pruned, ranks, constants)


def _takes_first_token(node: NodeProto, constants: dict[str, list[int]]) -> bool:
    if node.op_type != "Gather" or node.domain or attributes(node).get("axis") != _TOKEN_AXIS:
        return False
    return constants.get(node.input[1]) == [0]


def _token_operands(
    node: NodeProto, ranks: dict[str, int], constants: dict[str, list[int]]
) -> list[str]:
    """Return the inputs that hold tokens, or none unless the node treats each token alone."""
    first, *others = [ranks.get(name) for name in node.input if name] or [None]
    settings, kind = attributes(node), "" if node.domain else node.op_type
    if kind in _ELEMENTWISE and {first, *others} <= {0, 1, 3}:
        return [name for name in node.input if ranks[name] == 3]
    if kind == "MatMul":
        is_alone = others == [2]
    elif kind == "LayerNormalization":
        is_alone = settings.get("axis", -1) in _LAST_AXIS and set(others) == {1}
    elif kind == "ReduceMean":
        axes = constants.get(node.input[1], []) if others else settings.get("axes", [])
        is_alone = len(axes) == 1 and axes[0] in _LAST_AXIS
    elif kind in ("QuantizeLinear", "DequantizeLinear"):
        is_alone = set(others) == {0}
    else:
        is_alone = False
    return [node.input[0]] if is_alone and first == 3 else []


def _slice_inputs(
    graph: onnx.GraphProto,
    pruned: list[NodeProto],
    ranks: dict[str, int],
    constants: dict[str, list[int]],
) -> None:
    """Put a Slice on each edge that leads tokens into the pruned nodes."""
    inside, nodes, sliced = {node.output[0] for node in pruned}, [], set[str]()
    bounds = {f"first_token/{part}": n for part, n in (("start", 0), ("end", 1), ("axis", 1))}
    for name, value in bounds.items():
        graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), name))
    for node in graph.node:
        operands = _token_operands(node, ranks, constants) if node.output[0] in inside else []
        for position, name in enumerate(node.input):
            if name in operands and name not in inside:
                node.input[position] = first = f"{name}/first_token"
                if name not in sliced:
                    nodes.append(helper.make_node("Slice", [name, *bounds], [first], first))
                sliced.add(name)
        nodes.append(node)
    set_nodes(graph, nodes)
    graph.ClearField("value_info")


def _small_constants(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Return the constants that hold one integer."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    integers = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return {
        name: numpy_helper.to_array(tensor).ravel().tolist()
        for name, tensor in tensors.items()
        if tensor.data_type in integers and list(tensor.dims) in ([], [1])
    }
