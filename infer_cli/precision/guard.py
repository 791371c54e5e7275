"""Joining the int8 and the float network in one standard ONNX model.

scores = int8(x)
close  = the rows of scores whose best two are less than the threshold apart
scores[close] = float(x[close]), inside an If, so that it costs nothing when there are none
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from infer_cli.formats.rewriting import attributes, needed, prefixed
from infer_cli.formats.tape import ints
from infer_cli.precision.network import Network

RUN_AGAIN = "guard/close"
"""The name of the tensor that says, for each image, whether it was run again in float."""


def plain(int8: Network) -> onnx.ModelProto:
    """Build the int8 model without a guard."""
    nodes, weights = _prefixed_body(int8, "int8/", int8.input.name)
    nodes.append(helper.make_node("Identity", [f"int8/{int8.scores}"], [int8.scores]))
    return _model(int8, nodes, weights)


def guarded(
    reference: Network, int8: Network, threshold: float, classes: int, any_batch: bool
) -> onnx.ModelProto:
    """Build the guarded model. Without `any_batch`, the float network runs on the whole batch."""
    x = reference.input.name
    nodes, weights = _prefixed_body(int8, "int8/", x)

    def op(into: list[NodeProto], operator: str, name: str, *inputs: Any, **settings: Any) -> str:
        """Add a node to `into` and return its output. Inputs are names or arrays."""
        names = list(inputs)
        for number, value in enumerate(inputs):
            if not isinstance(value, str):
                names[number] = f"guard/{name}/{number}"
                weights.append(numpy_helper.from_array(value, names[number]))
        output = f"guard/{name}"
        outputs = [output, f"{output}/classes"] if operator == "TopK" else [output]
        into.append(helper.make_node(operator, names, outputs, output, **settings))
        return output

    scores = f"int8/{int8.scores}"
    logits = rows = op(nodes, "Reshape", "rows", scores, ints(-1, classes))
    if reference.gives_probabilities:
        logits = op(nodes, "Log", "logits", op(nodes, "Max", "positive", rows, np.float32(1e-30)))
    if classes == 1:
        margin = op(nodes, "Abs", "margin", logits)
    else:
        best = op(nodes, "TopK", "best", logits, ints(2), axis=1)
        first, second = (op(nodes, "Gather", f"best{n}", best, ints(n), axis=1) for n in (0, 1))
        margin = op(nodes, "Sub", "margin", first, second)
    margins = op(nodes, "Reshape", "margins", margin, ints(-1))
    sure = op(nodes, "GreaterOrEqual", "sure", margins, np.float32(threshold))  # False for NaN.
    places = op(nodes, "NonZero", "places", op(nodes, "Not", "close", sure))
    which = op(nodes, "Reshape", "which", places, ints(-1))
    some = op(nodes, "Greater", "some", op(nodes, "Size", "count", which), np.int64(0))

    again: list[NodeProto] = []
    images = op(again, "Gather", "images", x, which, axis=0) if any_batch else x
    body, float_weights = _prefixed_body(reference, "float/", images)
    again += body
    better = op(again, "Reshape", "float_rows", f"float/{reference.scores}", ints(-1, classes))
    if not any_batch:
        better = op(again, "Gather", "picked", better, which, axis=0)
    skip: list[NodeProto] = []
    nothing = op(skip, "Gather", "nothing", rows, which, axis=0)

    def branch(name: str, inner: list[NodeProto], result: str) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, [None, classes])
        return helper.make_graph(inner, name, [], [output])

    then, otherwise = branch("again", again, better), branch("sure", skip, nothing)
    updates = op(nodes, "If", "updates", some, then_branch=then, else_branch=otherwise)
    targets = op(nodes, "Transpose", "targets", places)
    merged = op(nodes, "ScatterND", "merged", rows, targets, updates)
    shape = op(nodes, "Shape", "shape", scores)
    nodes.append(helper.make_node("Reshape", [merged, shape], [reference.scores]))
    model = _model(reference, nodes, weights)
    # The float weights go in last, so that nothing copies them again, and inside the branch, so
    # that a runtime optimises them with it.
    if_node = next(node for node in model.graph.node if node.name == updates)
    attributes(if_node)["then_branch"].initializer.extend(float_weights)
    return model


def _prefixed_body(
    network: Network, prefix: str, x: str
) -> tuple[list[NodeProto], list[TensorProto]]:
    """Return a network's body and weights with a prefix on their names, and `x` as the input."""
    body, name = needed(network.body, [network.scores]), network.input.name
    weights = list(network.initializers(body))
    for tensor in weights:
        tensor.name = prefix + tensor.name
    if x == name:
        return prefixed(body, prefix, kept=[name]), weights
    connection = helper.make_node("Identity", [x], [prefix + name])
    return [connection, *prefixed(body, prefix, kept=[])], weights


def _model(network: Network, nodes: list[NodeProto], weights: list[TensorProto]) -> onnx.ModelProto:
    model = network.model([*nodes, *network.tail], network.outputs)
    model.graph.initializer.extend(weights)
    return model
