"""Upgrading an ONNX model's opset, with the same results. Nothing else calls ONNX's converter."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.inliner import inline_local_functions
from onnx.version_converter import convert_version

from infer_cli.formats import onnx_file
from infer_cli.formats.rewriting import copy_of, set_attribute, set_nodes
from infer_cli.support.arrays import Array


class CannotUpgrade(ValueError):
    """The model has no equivalent that we can make in the later opset."""


def opset_of(model: onnx.ModelProto) -> int | None:
    """Return the version of the standard operators, or None if the model imports none."""
    return next((o.version for o in model.opset_import if not o.domain), None)


def upgraded(model: onnx.ModelProto, target: int) -> onnx.ModelProto:
    """Return a copy of the model in the target opset, or the model itself if it is no older."""
    opset = opset_of(model)
    if opset is None or opset >= target:
        return model
    try:
        # The converter would drop the functions.
        model = inline_local_functions(model) if model.functions else copy_of(model)
        if opset < 7:
            _refuse_broadcast_axes(model)
            # The step to opset 7 needs shapes, and ONNX infers those only from opset 6 on.
            model = convert_version(model, 6)
        model = convert_version(model, target)
    except Exception as error:  # The converter raises its own errors, and RuntimeError.
        raise CannotUpgrade(str(error).rpartition("failed: ")[2].strip()) from error
    for graph in _graphs(model):
        if opset < 11 <= target:
            _restore_resize(graph, may_shrink=opset == 10)
        if opset < 13 <= target:
            _restore_hardmax(graph)
    return model


def for_onnxruntime(source: Path | bytes, target: int) -> Path | bytes:
    """Upgrade a model that has operators from before `target`, the oldest that onnxruntime has.

    A model that cannot be upgraded is returned as it is, for each device to run or to refuse.
    """
    model = onnx_file.read_whole(source)
    operators = {onnx_file.text(node.op_type) for node in onnx_file.nodes(model)}
    operators.discard("Reshape")  # onnxruntime still has the first version of this one.
    versions = (
        onnx.defs.get_schema(operator, target).since_version
        for operator in operators
        if onnx.defs.has(operator, target)
    )
    if max(versions, default=0) > (opset_of(model) or target):
        with suppress(CannotUpgrade):
            return bytes(upgraded(model, target).SerializeToString())
    return source


def _refuse_broadcast_axes(model: onnx.ModelProto) -> None:
    """The converter accepts such a node, but makes it broadcast along another axis."""
    for node in onnx_file.nodes(model):
        if {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute}:
            raise CannotUpgrade(f"its {node.op_type} broadcasts along a chosen axis")


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """List every graph, with inner ones first: rewriting a graph copies those inside it."""
    inner = [graph for node in onnx_file.nodes(model) for graph in onnx_file.subgraphs(node)]
    return [*reversed(inner), model.graph]


def _restore_resize(graph: onnx.GraphProto, may_shrink: bool) -> None:
    """Spell out what Resize and Upsample did before opset 11, which gave them other defaults.

    Output position `i` came from `i / scale`. The nearest pixel was the one before that position
    along an axis that grows, and the one after it along an axis that shrinks.
    """
    nodes = []
    for node in graph.node:
        if node.op_type != "Resize" or node.domain:
            nodes.append(node)
            continue
        set_attribute(node, "coordinate_transformation_mode", "asymmetric")
        set_attribute(node, "nearest_mode", "floor")
        is_nearest = all(entry.s == b"nearest" for entry in node.attribute if entry.name == "mode")
        scales = _constant(graph, node.input[2])
        if may_shrink and is_nearest and (scales is None or scales.min() < 1):
            nodes += _shrink_then_grow(node)
        else:
            nodes.append(node)
    set_nodes(graph, nodes)


def _shrink_then_grow(resize: NodeProto) -> list[NodeProto]:
    """Split a Resize to the nearest pixel in two, since one node rounds all its axes alike."""
    (x, roi, scales), (y,) = resize.input[:3], resize.output
    one, below, above, shrunk = (f"{y}/{part}" for part in ("one", "below", "above", "shrunk"))
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    return [
        helper.make_node("Constant", [], [one], value=numpy_helper.from_array(np.ones((), "f"))),
        helper.make_node("Min", [scales, one], [below]),
        helper.make_node("Max", [scales, one], [above]),
        helper.make_node("Resize", [x, roi, below], [shrunk], nearest_mode="ceil", **settings),
        helper.make_node("Resize", [shrunk, roi, above], [y], nearest_mode="floor", **settings),
    ]


def _constant(graph: onnx.GraphProto, name: str) -> Array | None:
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    for node in graph.node:
        if node.op_type == "Constant" and name in node.output:
            tensors += [entry.t for entry in node.attribute if entry.name == "value"]
    return numpy_helper.to_array(tensors[0]) if tensors else None


def _restore_hardmax(graph: onnx.GraphProto) -> None:
    """Before opset 13, Hardmax took all the axes from `axis` on as one, as Softmax did."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Hardmax" or node.domain:
            nodes.append(node)
            continue
        (x,), (y,) = node.input, node.output
        axis = next((entry.i for entry in node.attribute if entry.name == "axis"), 1)
        nodes += [
            helper.make_node("Shape", [x], [f"{y}/shape"]),
            helper.make_node("Flatten", [x], [f"{y}/rows"], axis=axis),
            helper.make_node("Hardmax", [f"{y}/rows"], [f"{y}/largest"], axis=-1),
            helper.make_node("Reshape", [f"{y}/largest", f"{y}/shape"], [y]),
        ]
    set_nodes(graph, nodes)
