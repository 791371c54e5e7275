"""Joining the int8 and the float network in one standard ONNX model.

scores = int8(x)
close  = the rows of scores whose margin, such as the gap between the best two, is too small
scores[close] = float(x[close]), inside an If, so that it costs nothing when there are none
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from infer_cli.formats.rewriting import attributes, needed, prefixed
from infer_cli.formats.tape import ints
from infer_cli.precision.decisions import LEAST_PROBABILITY, Decision
from infer_cli.precision.network import Network

RUN_AGAIN = "guard/close"
"""The name of the tensor that says, for each image, whether it was run again in float."""


def plain(int8: Network) -> onnx.ModelProto:
    """Build the int8 model without a guard."""
    copy = _with_prefix(int8, "int8/", int8.input.name)
    link = helper.make_node("Identity", [copy.scores], [int8.scores])
    return copy.model([*copy.body, link, *int8.tail], int8.outputs)


def guarded(
    reference: Network, int8: Network, threshold: float, classes: int, any_batch: bool
) -> onnx.ModelProto:
    """Build the guarded model. Without `any_batch`, the float network runs on the whole batch."""
    x = reference.input.name
    int8 = _with_prefix(int8, "int8/", x)
    nodes = int8.body

    def op(into: list[NodeProto], operator: str, name: str, *inputs: Any, **settings: Any) -> str:
        """Add a node to `into` and return its output. Inputs are names or arrays."""
        names = list(inputs)
        for number, value in enumerate(inputs):
            if not isinstance(value, str):
                names[number] = f"guard/{name}/{number}"
                int8.constants[names[number]] = value
        output = f"guard/{name}"
        outputs = [output, f"{output}/classes"] if operator == "TopK" else [output]
        into.append(helper.make_node(operator, names, outputs, output, **settings))
        return output

    rows = op(nodes, "Reshape", "rows", int8.scores, ints(-1, classes))
    margins = _margins(partial(op, nodes), rows, reference.decision)
    # A NaN margin compares as false, and so is run again.
    confident = op(nodes, "GreaterOrEqual", "sure", margins, np.float32(threshold))
    places = op(nodes, "NonZero", "places", op(nodes, "Not", "close", confident))
    indices = op(nodes, "Reshape", "which", places, ints(-1))
    any_close = op(nodes, "Greater", "some", op(nodes, "Size", "count", indices), np.int64(0))

    again: list[NodeProto] = []
    images = op(again, "Gather", "images", x, indices, axis=0) if any_batch else x
    copy = _with_prefix(reference, "float/", images)
    again += copy.body
    float_rows = op(again, "Reshape", "float_rows", copy.scores, ints(-1, classes))
    if not any_batch:
        float_rows = op(again, "Gather", "picked", float_rows, indices, axis=0)
    skip: list[NodeProto] = []
    # Not from `rows`: onnxruntime aborts if a branch reads a reshaped result of DequantizeLinear.
    nothing = op(skip, "Gather", "nothing", np.zeros((1, classes), np.float32), indices, axis=0)

    def branch(name: str, inner: list[NodeProto], result: str) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, [None, classes])
        return helper.make_graph(inner, name, [], [output])

    then, otherwise = branch("again", again, float_rows), branch("sure", skip, nothing)
    updates = op(nodes, "If", "updates", any_close, then_branch=then, else_branch=otherwise)
    targets = op(nodes, "Transpose", "targets", places)
    merged = op(nodes, "ScatterND", "merged", rows, targets, updates)
    shape = op(nodes, "Shape", "shape", int8.scores)
    nodes.append(helper.make_node("Reshape", [merged, shape], [reference.scores]))
    model = int8.model([*nodes, *reference.tail], reference.outputs)
    # The float weights go in last, so that nothing copies them again, and inside the branch, so
    # that a runtime optimises them with it.
    if_node = next(node for node in model.graph.node if node.name == updates)
    attributes(if_node)["then_branch"].initializer.extend(copy.initializers(copy.body))
    return model


def _margins(op: Callable[..., str], rows: str, decision: Decision) -> str:
    """Add the nodes that compute `decision.margins(rows)`."""

    def gap(logits: str) -> str:
        best = op("TopK", "best", logits, ints(2), axis=1)
        first, second = (op("Gather", f"best{n}", best, ints(n), axis=1) for n in (0, 1))
        return op("Sub", "gap", first, second)

    if decision.threshold is None:
        if decision.are_probabilities:
            rows = op("Log", "logits", op("Max", "positive", rows, np.float32(1e-30)))
        return op("Reshape", "margins", gap(rows), ints(-1))
    logits = op("Softmax", "shares", rows, axis=1) if decision.needs_softmax else rows
    if decision.needs_softmax or decision.are_probabilities:
        ends = np.float32(LEAST_PROBABILITY), np.float32(1 - LEAST_PROBABILITY)
        share = op("Clip", "clipped", logits, *ends)
        logits = op(
            "Log", "logits", op("Div", "odds", share, op("Sub", "rest", np.float32(1), share))
        )
    distances = op("Abs", "far", op("Sub", "above", logits, np.float32(decision.threshold)))
    if decision.is_multi_label:
        nearest = op("TopK", "nearest", distances, ints(1), axis=1, largest=0)
        margin = op("Min", "least", gap(logits), nearest)
    else:
        margin = op("Gather", "last", distances, ints(-1), axis=1)
    return op("Reshape", "margins", margin, ints(-1))


def _with_prefix(network: Network, prefix: str, x: str) -> Network:
    """Return a network whose body and weights have a prefix on their names, and that reads `x`."""
    body, name = needed(network.body, [network.scores]), network.input.name
    if x == name:
        body = prefixed(body, prefix, kept=[name])
    else:
        body = [helper.make_node("Identity", [x], [prefix + name]), *prefixed(body, prefix, [])]
    # A tail is not renamed, so it still needs its constants under their old names.
    constants = network.constants | {prefix + key: v for key, v in network.constants.items()}
    return replace(network, body=body, scores=prefix + network.scores, constants=constants)
