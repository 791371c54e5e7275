"""Deciding which tensors become 8-bit, and which of them may have a scale for each channel.

A runtime's 8-bit tensor has one scale. But take a tensor that only convolutions produce and only
layers read, through operators for which f(s * x) = s * f(x). Each of its channels can be divided
by a number of its own in the producers' weights, and multiplied by it in the readers'. This is
called equalisation.
"""

from collections.abc import Iterable
from functools import partial

from onnx import NodeProto

from infer_cli.formats.rewriting import reads
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Network

QuantizationPlan = dict[str, str]
"""Each feature map that becomes 8-bit, and the feature map whose range it takes."""

_CLAMPS = ("Relu", "Clip")  # The range of an 8-bit tensor does their work.
_KEEP_SCALE = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "Add"}
_JOINS = ("Add", "Concat", "MaxPool")


def make_plan(
    network: Network, int8_layers: list[Layer], only: set[str] | None = None
) -> QuantizationPlan:
    """Plan the 8-bit feature maps around the layers that compute in int8.

    With `only`, a layer gets an 8-bit input only if it is one of these, and an 8-bit output only
    if a join needs that.
    """
    after_clamp = partial(_after_clamp, network)
    convs = [layer for layer in int8_layers if layer.is_convolution]
    required = {name for layer in convs for name in (layer.input, after_clamp(layer.output))}
    # A join runs in 8 bits if its inputs can be 8-bit, and what follows it wants 8 bits.
    joins = [node for node in network.body if node.op_type in _JOINS and len(node.output) == 1]
    possible, wanted = set(required), {layer.input for layer in convs}
    if only is not None:
        required, wanted = set(), wanted & only
    for node in joins:
        if possible.issuperset(node.input):
            possible.add(after_clamp(node.output[0]))
    for node in reversed(joins):
        if after_clamp(node.output[0]) in wanted and possible.issuperset(node.input):
            wanted.update(node.input if only is None else only.intersection(node.input))
    plan = {name: name for name in sorted(required | wanted)}
    for node in joins:  # MaxPool works on the bytes themselves, if both sides have the same range.
        if node.op_type == "MaxPool" and {node.input[0], node.output[0]} <= set(plan):
            plan[node.output[0]] = plan[node.input[0]]
    return plan


def joined_maps(network: Network, groups: list[list[str]]) -> set[str]:
    """Return the feature maps around the joins, and those that are equalised together with them.

    A sum with no activation after it is left out. Such sums, as in MobileNet, have few channels,
    so they cost little in float, and they then gather no noise from block to block.
    """
    names: set[str] = set()
    for node in network.body:
        result = _after_clamp(network, node.output[0])
        is_left_out = node.op_type == "Add" and result == node.output[0]
        if (
            node.op_type in _JOINS
            and not is_left_out
            and network.constants.keys().isdisjoint(node.input)
        ):
            names.update([*node.input, result])
    return names.union(*(group for group in groups if not names.isdisjoint(group)))


def _after_clamp(network: Network, name: str) -> str:
    after = network.consumers[name]
    return after[0].output[0] if len(after) == 1 and after[0].op_type in _CLAMPS else name


def equalisation_groups(network: Network, every_layer: Iterable[Layer]) -> list[list[str]]:
    """Return the groups of feature maps that may be equalised, each by one set of divisors."""
    layers = {layer.output: layer for layer in every_layer}
    group: dict[str, list[str]] = {}
    fixed: set[str] = set()  # Something that reads these needs their true values.

    def passes_scale(node: NodeProto) -> bool:
        if node.op_type not in _KEEP_SCALE or any(name not in group for name in node.input):
            return False
        return len({len(layers[group[name][0]].weights) for name in node.input}) == 1

    for node in network.body:
        name = node.output[0]
        if (layer := layers.get(name)) and layer.is_convolution:
            group[name] = [name]
        elif passes_scale(node):
            members = list(dict.fromkeys([*(m for x in node.input for m in group[x]), name]))
            group |= dict.fromkeys(members, members)
        elif node.op_type != "GlobalAveragePool":  # Whose few results are cheap to scale back.
            fixed.update(reads(node))
    distinct = {members[0]: members for members in group.values()}
    return [members for members in distinct.values() if fixed.isdisjoint(members)]
