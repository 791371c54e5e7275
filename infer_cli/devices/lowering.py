"""Preparing a graph for the devices that run it node by node, and shape rules that they share."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from infer_cli.devices.interface import Refusal
from infer_cli.errors import DeviceError
from infer_cli.formats.fusion import fuse_convolutions
from infer_cli.formats.graph import Graph
from infer_cli.formats.old_opsets import opset_of, upgraded
from infer_cli.formats.ranks import ranks_in
from infer_cli.formats.rewriting import attributes, copy_of, prefixed, reads, set_nodes
from infer_cli.formats.token_pruning import keep_first_token
from infer_cli.support.arrays import Array

SHAPE_OPERATORS = ("Shape", "Size")

_OLDEST_OPSET = 13
_LARGEST_KEPT_INLINE = 64
# Exporters often name the further outputs of these operators, though nothing reads them.
_OPTIONAL_OUTPUTS = ("Dropout", "MaxPool", "LayerNormalization")


class LoweredGraph:
    """A graph in opset 13 or later, with its functions inlined and its constants as arrays.

    A device runs the nodes whose results are `varying`, which means that they depend on the inputs'
    contents. The others see only constants and shapes, and `fold` computes them on the host.
    """

    def __init__(self, graph: Graph, prunes_tokens: bool = False) -> None:
        self._name = graph.name
        self.constants: dict[str, Array] = {}
        try:
            self.model = self._without_weights(graph.to_onnx())
            """The model for onnx's checker and shape inference, with large weights as inputs."""
            if prunes_tokens:
                keep_first_token(self.model)
            self.nodes = self._lower(self.model.graph)
        except (ValueError, RuntimeError, TypeError, KeyError) as error:
            raise self._invalid(error) from error
        self.outputs = [value.name for value in self.model.graph.output]
        self.varying = {tensor.name for tensor in graph.inputs}
        for node in _with_branches(self.nodes):
            if node.op_type not in SHAPE_OPERATORS and not self.varying.isdisjoint(reads(node)):
                self.varying.update(node.output)

    @cached_property
    def ranks(self) -> dict[str, int]:
        return ranks_in(self.model)

    def refusals(self, objection: Callable[[NodeProto], str | None]) -> list[Refusal]:
        """List the nodes that a device cannot run. `objection` gives its reason, or None."""
        refusals = []
        for node in _with_branches(self.nodes):
            if node.domain:
                reason: str | None = f"a custom operator from {node.domain}"
            elif node.op_type == "Dropout" and self._may_drop(node):
                reason = "it is in training mode"
            else:
                reason = None if self.varying.isdisjoint(node.output) else objection(node)
            if reason:
                refusals.append(Refusal(node.op_type, node.name, reason))
        return refusals

    def _may_drop(self, dropout: NodeProto) -> bool:
        """Whether a Dropout may zero values at random. The devices pass its input on as it is."""
        _, ratio, training = (*dropout.input, "", "")[:3]
        switches = (self.constants.get(name, True) for name in (ratio, training))
        return bool(training) and all(map(np.any, switches))

    def check(self) -> None:
        """Reject invalid ONNX."""
        try:
            onnx.checker.check_model(self.model, full_check=True)
        except Exception as error:  # Its errors share no base of their own.
            raise self._invalid(error) from error

    def fuse(self, activations: Collection[str]) -> None:
        """Merge residual Adds and these activations into convolutions."""
        self.nodes = fuse_convolutions(
            self.nodes, self.outputs, self.constants, self.varying, activations
        )

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        """Return a node's attributes, with those that its outputs or the opset imply."""
        if node.op_type == "Split":
            return {"num_outputs": len(node.output)} | attributes(node)
        if node.op_type == "DFT" and self._opset < 20:
            return {"axis": 1} | attributes(node)
        return attributes(node)

    def fold(self, node: NodeProto, values: Mapping[str, Any]) -> list[Array]:
        """Compute a node on the host, from the arrays in `values`."""
        from onnx.reference import ReferenceEvaluator

        operands = {name: values[name] for name in reads(node)}
        inputs = [onnx.ValueInfoProto(name=name) for name in operands]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "fold", inputs, outputs)
        evaluator = ReferenceEvaluator(graph, opsets={"": self._opset})
        return [np.asarray(result) for result in evaluator.run(None, operands)]

    def _without_weights(self, whole: onnx.ModelProto) -> onnx.ModelProto:
        """Move the large weights to `constants`, and then inline functions and raise the opset."""
        graph, small = whole.graph, []
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        for tensor in graph.initializer:
            if math.prod(tensor.dims) <= _LARGEST_KEPT_INLINE:
                small.append(tensor)
            else:
                self.constants[tensor.name] = numpy_helper.to_array(tensor)
                declared = tensor.name, tensor.data_type, tensor.dims
                inputs.append(helper.make_tensor_value_info(*declared))
        main = helper.make_graph(graph.node, "main", inputs, graph.output, small)
        model = helper.make_model(main, opset_imports=whole.opset_import, functions=whole.functions)
        model.ir_version = max(4, min(whole.ir_version, onnx.IR_VERSION))
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        model = upgraded(model, _OLDEST_OPSET)
        self._opset = opset_of(model) or _OLDEST_OPSET
        return model

    def _lower(self, graph: onnx.GraphProto) -> list[NodeProto]:
        """Return copies of the nodes without unread outputs, and move constants to `constants`."""
        self.constants |= {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        nodes, used = [], {name for node in graph.node for name in reads(node)}
        used.update(value.name for value in graph.output)
        for node in map(copy_of, graph.node):
            outputs, settings = node.output, attributes(node)
            optional = node.op_type in _OPTIONAL_OUTPUTS
            while len(outputs) > 1 and (not outputs[-1] or (optional and outputs[-1] not in used)):
                outputs.pop()
            if node.op_type == "Constant" and "value" in settings:
                self.constants[outputs[0]] = numpy_helper.to_array(settings["value"])
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[outputs[0]] = self.constants[node.input[0]]
            else:
                nodes.append(node)
            for side, branch in branches(node).items():
                # Two branches may use one name for different things.
                (renamed,) = prefixed([node], f"{outputs[0]}/{side}/", kept=set(reads(node)))
                branch.CopyFrom(branches(renamed)[side])
                set_nodes(branch, self._lower(branch))
                del branch.initializer[:]
        return nodes

    def _invalid(self, error: Exception) -> DeviceError:
        # Not a ModelError: onnxruntime, further down a list of devices, is more lenient than onnx.
        reason = " ".join(str(error).split())
        return DeviceError(f"{self._name} is not valid ONNX: {reason}", "unsupported")


def branches(node: NodeProto) -> dict[str, onnx.GraphProto]:
    """Return the two branches of an If by name, `then_branch` first. Other nodes have none."""
    sides = ("then_branch", "else_branch") if node.op_type == "If" else ()
    return {side: attributes(node)[side] for side in sides}


def _with_branches(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        for branch in branches(node).values():
            yield from _with_branches(branch.node)
        yield node


def shape_result(node: NodeProto, shape: Sequence[int]) -> Array:
    """Return what a Shape or Size node gives for an input of this shape."""
    if node.op_type == "Size":
        return np.array(math.prod(shape), np.int64)
    settings = attributes(node)
    return np.array(shape[settings.get("start", 0) : settings.get("end")], np.int64)


class Window(NamedTuple):
    """How a kernel moves over its input, with an entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]  # The padding at the start, as `after` is at the end.
    after: list[int]
    overhang: list[int]  # What `ceil_mode` adds beyond the padding.
    outputs: list[int]


def window(settings: Mapping[str, Any], sizes: Sequence[int], kernel: Sequence[int]) -> Window:
    """Work out the window of a convolution or pooling node with the attributes `settings`."""
    rank, mode = len(sizes), settings.get("auto_pad", "NOTSET")
    strides, dilations = (settings.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = settings.get("pads") or [0] * 2 * rank
    result = Window([*kernel], strides, dilations, pads[:rank], pads[rank:], [], [])
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if mode.startswith("SAME"):
            total = max(0, (-(-size // stride) - 1) * stride + span - size)
            result.before[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            result.after[axis] = total - result.before[axis]
        room = result.before[axis] + size + result.after[axis] - span
        steps = -(-room // stride) if settings.get("ceil_mode") else room // stride
        if settings.get("ceil_mode") and steps * stride >= result.before[axis] + size:
            steps -= 1  # No window starts in the padding.
        result.overhang.append(max(0, steps * stride - room))
        result.outputs.append(steps + 1)
    return result


def reshaped(shape: Sequence[int], wanted: Sequence[int], allowzero: int = 0) -> list[int]:
    """Return the shape that Reshape gives, with the 0 and -1 in `wanted` filled in."""
    sizes = [shape[n] if size == 0 and not allowzero else size for n, size in enumerate(wanted)]
    known = math.prod(size for size in sizes if size != -1)
    sizes = [math.prod(shape) // max(known, 1) if size == -1 else size for size in sizes]
    if math.prod(sizes) != math.prod(shape):
        raise ValueError(f"cannot reshape {list(shape)} to {list(wanted)}")
    return sizes
