"""Deciding which tensors become 8-bit, and which of them may have a scale for each channel.

A runtime's 8-bit tensor has one scale. But where only convolutions make a tensor and only layers
read it, with nothing between them for which f(s * x) differs from s * f(x), each channel can be
divided by a number of its own in the makers' weights and multiplied by it in the readers'.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx import NodeProto

from infer_cli.formats.rewriting import reads
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Network

_CLAMPS = ("Relu", "Clip")  # The range of an 8-bit tensor does their work.
_KEEP_SCALE = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "Add"}
_JOINS = ("Add", "Concat", "MaxPool")


@dataclass
class Plan:
    layers: list[Layer]
    """Those that compute in int8."""
    tensors: dict[str, str] = field(default_factory=dict)
    """Each 8-bit feature map, and the one whose range it takes."""


def make_plan(network: Network, chosen: list[Layer]) -> Plan:
    plan = Plan(chosen)

    def clamped(name: str) -> str:
        after = network.consumers[name]
        return after[0].output[0] if len(after) == 1 and after[0].op_type in _CLAMPS else name

    convolutions = [layer for layer in chosen if layer.is_convolution]
    whole = {name for layer in convolutions for name in (layer.input, clamped(layer.output))}
    # A join runs in 8 bits if that is what it is given, and what follows it wants 8 bits.
    joins = [node for node in network.body if node.op_type in _JOINS and len(node.output) == 1]
    could, wanted = set(whole), {layer.input for layer in convolutions}
    for node in joins:
        if could.issuperset(node.input):
            could.add(clamped(node.output[0]))
    for node in reversed(joins):
        if clamped(node.output[0]) in wanted and could.issuperset(node.input):
            wanted.update(node.input)
    plan.tensors = {name: name for name in sorted(whole | wanted)}
    for node in joins:  # A maximum is taken on the bytes themselves, if both sides agree on them.
        if node.op_type == "MaxPool" and {node.input[0], node.output[0]} <= set(plan.tensors):
            plan.tensors[node.output[0]] = plan.tensors[node.input[0]]
    return plan


def families(network: Network, every_layer: Iterable[Layer]) -> list[list[str]]:
    """Sets of feature maps that have to share their channels' scales, and may choose them."""
    layers = {layer.output: layer for layer in every_layer}
    family: dict[str, list[str]] = {}
    bound: set[str] = set()  # Something that reads these needs their true values.

    def passes_scale(node: NodeProto) -> bool:
        if node.op_type not in _KEEP_SCALE or any(name not in family for name in node.input):
            return False
        return len({len(layers[family[name][0]].weights) for name in node.input}) == 1

    for node in network.body:
        name = node.output[0]
        if (layer := layers.get(name)) and layer.is_convolution:
            family[name] = [name]
        elif passes_scale(node):
            members = list(dict.fromkeys([*(m for x in node.input for m in family[x]), name]))
            family |= dict.fromkeys(members, members)
        elif node.op_type != "GlobalAveragePool":  # Whose few results are cheap to scale back.
            bound.update(reads(node))
    distinct = {members[0]: members for members in family.values()}
    return [members for members in distinct.values() if bound.isdisjoint(members)]
