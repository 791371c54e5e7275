"""A graph as plain nodes and arrays, for the devices that run it node by node."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_cli.devices.interface import Refusal
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.formats.rewriting import attributes, reads, renamed
from infer_cli.support.arrays import Array

_OLDEST_OPSET = 13
_LARGEST_KEPT_INLINE = 64
_SIDE_RESULTS = ("Dropout", "MaxPool", "LayerNormalization")  # Often named, and never read.
# What Resize and Upsample meant before they had these settings. onnx's converter does not keep it.
_OLD_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
MEASURING = ("Shape", "Size")


@dataclass(eq=False)
class Node:
    operator: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, Any]
    proto: onnx.NodeProto
    branches: list["Body"] = field(default_factory=list)
    """Of an If: then, and else."""

    def reads(self) -> Iterator[str]:
        yield from filter(None, self.inputs)
        for branch in self.branches:
            yield from branch.outputs
            yield from (name for node in branch.nodes for name in node.reads())


class Body(NamedTuple):
    nodes: list[Node]
    outputs: list[str]


class Lowered:
    """Nodes that see only constants and shapes are left to `fold`, on the host."""

    def __init__(self, graph: Graph) -> None:
        self.constants: dict[str, Array] = {}
        try:
            self.model = self._skeleton(graph.to_onnx())
            """Valid ONNX if the graph is, with the large weights as inputs."""
            self.body = self._body(self.model.graph)
        except (
            ValueError,
            RuntimeError,
            TypeError,
            KeyError,
            onnx.version_converter.ConvertError,
        ) as error:
            raise _invalid(graph, error) from error
        self._graph = graph
        self.opset = next(
            (o.version for o in self.model.opset_import if not o.domain), _OLDEST_OPSET
        )
        self.data = {tensor.name for tensor in graph.inputs}
        """The values that depend on the inputs' contents."""
        for node in self.every_node(self.body):
            if node.operator not in MEASURING and not self.data.isdisjoint(node.reads()):
                self.data.update(node.outputs)

    def every_node(self, body: Body) -> Iterator[Node]:
        for node in body.nodes:
            for branch in node.branches:
                yield from self.every_node(branch)
            yield node

    def refusals(self, objection: Callable[[Node], str | None]) -> list[Refusal]:
        """Ask about each node that the device would have to run."""
        found = []
        for node in self.every_node(self.body):
            if node.proto.domain not in ("", "ai.onnx"):
                reason: str | None = f"a custom operator from {node.proto.domain}"
            else:
                reason = None if self.data.isdisjoint(node.outputs) else objection(node)
            found += [Refusal(node.operator, node.name, reason)] if reason else []
        return found

    def check(self) -> None:
        try:
            onnx.checker.check_model(self.model, full_check=True)
        except Exception as error:  # Its errors share no base of their own.
            raise _invalid(self._graph, error) from error

    def fold(self, node: Node, operands: Sequence[Array | None]) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        given = {name: x for name, x in zip(node.proto.input, operands) if name}
        inputs, outputs = (
            [onnx.ValueInfoProto(name=n) for n in ns] for ns in (given, node.outputs)
        )
        graph = helper.make_graph([node.proto], "fold", inputs, outputs)
        results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, given)
        return [np.asarray(result) for result in results]

    def _skeleton(self, whole: onnx.ModelProto) -> onnx.ModelProto:
        graph, small = whole.graph, []
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        for tensor in graph.initializer:
            if math.prod(tensor.dims) <= _LARGEST_KEPT_INLINE:
                small.append(tensor)
            else:
                self.constants[tensor.name] = numpy_helper.to_array(tensor)
                inputs.append(
                    helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
        model = helper.make_model(
            helper.make_graph(graph.node, "main", inputs, graph.output, small),
            ir_version=max(4, min(whole.ir_version, onnx.IR_VERSION)),
            opset_imports=whole.opset_import,
            functions=whole.functions,
        )
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self._written_in = min((o.version for o in model.opset_import if not o.domain), default=99)
        if self._written_in < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        return model

    def _body(self, graph: onnx.GraphProto) -> Body:
        self.constants |= {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        nodes, read = [], {name for proto in graph.node for name in reads(proto)}
        read.update(value.name for value in graph.output)
        for proto in graph.node:
            settings, outputs = attributes(proto), list(proto.output)
            if proto.op_type == "Resize" and self._written_in < 11:
                settings |= _OLD_RESIZE
            optional = proto.op_type in _SIDE_RESULTS
            while outputs[1:] and (not outputs[-1] or (optional and outputs[-1] not in read)):
                outputs.pop()
            if proto.op_type == "Constant" and "value" in settings:
                self.constants[outputs[0]] = numpy_helper.to_array(settings["value"])
            elif proto.op_type == "Identity" and proto.input[0] in self.constants:
                self.constants[outputs[0]] = self.constants[proto.input[0]]
            else:
                nodes.append(
                    Node(proto.op_type, proto.name, [*proto.input], outputs, settings, proto)
                )
                if proto.op_type == "If":
                    for side in ("then_branch", "else_branch"):
                        # Two branches may use one name for different things.
                        own = _with_own_names(proto, side, f"{outputs[0]}/{side}/")
                        nodes[-1].branches.append(self._body(own))
                        del settings[side]
        return Body(nodes, [value.name for value in graph.output])


def _with_own_names(node: onnx.NodeProto, side: str, prefix: str) -> onnx.GraphProto:
    (copy,) = renamed([node], prefix, kept=set(reads(node)))
    return next(entry.g for entry in copy.attribute if entry.name == side)


def _invalid(graph: Graph, error: Exception) -> DeviceError:
    """Not a ModelError: onnxruntime, further down a list of devices, is more lenient than onnx."""
    reason = " ".join(str(error).split())
    return DeviceError(f"{graph.name} is not valid ONNX: {reason}", "unsupported")


def measured(node: Node, shape: Sequence[int]) -> Array:
    """The result of Shape or Size."""
    if node.operator == "Size":
        return np.array(math.prod(shape), np.int64)
    return np.array(shape[node.settings.get("start", 0) : node.settings.get("end")], np.int64)


def fused(lowered: Lowered, activations: Collection[str]) -> Body:
    """Make `activation(Conv(x, w, b) + residual)` one Conv, with the residual as a fourth input.

    The activation's node goes into its settings. A residual that is itself a plain Conv hands
    over its bias, which saves a pass on devices that add it separately.
    """
    body, constants = lowered.body, lowered.constants
    uses = Counter([*body.outputs, *(name for node in body.nodes for name in node.reads())])
    made: dict[str, Node] = {}
    kept: list[Node] = []

    def open_convolution(name: str) -> Node | None:
        node = made.get(name)
        is_open = node and node.operator == "Conv" and "activation" not in node.settings
        return node if is_open and uses[name] == 1 and name in lowered.data else None

    for node in body.nodes:
        before = [open_convolution(name) for name in node.inputs]
        plain = [conv for conv in before if conv and len(conv.inputs) < 4]
        if node.operator == "Add" and plain and lowered.data.issuperset(node.inputs):
            conv, biases = plain[0], [other.inputs[2] for other in plain if other.inputs[2:]]
            shapes = {constants[name].shape if name in constants else None for name in biases}
            if len(biases) == 2 and len(shapes) == 1 and None not in shapes:
                constants[total := f"{node.outputs[0]}/bias"] = (
                    sum(constants[n] for n in biases[1:]) + constants[biases[0]]
                )
                conv.inputs[2], plain[1].inputs[2:] = total, []
            residual = node.inputs[1 - before.index(conv)]
            conv.inputs = [*(conv.inputs + [""])[:3], residual]  # noqa: RUF005
            kept.append(kept.pop(kept.index(conv)))  # It now has to wait for the residual.
        elif (
            node.operator in activations
            and (conv_or_none := before[0])
            and all(name in constants for name in node.inputs[1:] if name)
        ):
            conv = conv_or_none
            conv.settings["activation"] = node
        else:
            kept.append(conv := node)
        conv.outputs = node.outputs
        made |= dict.fromkeys(node.outputs, conv)
    return Body(kept, body.outputs)


class Window(NamedTuple):
    """How a kernel moves over its input, with an entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]
    overhang: list[int]
    """What `ceil_mode` adds beyond the padding."""
    outputs: list[int]


def window(settings: Mapping[str, Any], sizes: Sequence[int], kernel: Sequence[int]) -> Window:
    rank, mode = len(sizes), settings.get("auto_pad", "NOTSET")
    strides, dilations = (settings.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = settings.get("pads") or [0] * 2 * rank
    found = Window([*kernel], strides, dilations, pads[:rank], pads[rank:], [], [])
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if mode.startswith("SAME"):
            total = max(0, (-(-size // stride) - 1) * stride + span - size)
            found.before[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            found.after[axis] = total - found.before[axis]
        room = found.before[axis] + size + found.after[axis] - span
        steps = -(-room // stride) if settings.get("ceil_mode") else room // stride
        if settings.get("ceil_mode") and steps * stride >= found.before[axis] + size:
            steps -= 1  # No window starts in the padding.
        found.overhang.append(max(0, steps * stride - room))
        found.outputs.append(steps + 1)
    return found


def reshaped(shape: Sequence[int], wanted: Sequence[int], allowzero: int = 0) -> list[int]:
    """Reshape's result, with its 0 and -1 filled in."""
    sizes = [shape[n] if size == 0 and not allowzero else size for n, size in enumerate(wanted)]
    known = math.prod(size for size in sizes if size != -1)
    sizes = [math.prod(shape) // max(known, 1) if size == -1 else size for size in sizes]
    if math.prod(sizes) != math.prod(shape):
        raise ValueError(f"cannot reshape {list(shape)} to {list(wanted)}")
    return sizes
