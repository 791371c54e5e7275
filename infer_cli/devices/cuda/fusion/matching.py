"""`Matcher`: the questions that the rules ask of a graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from onnx import NodeProto, helper

from infer_cli.devices.lowering import LoweredGraph
from infer_cli.formats.rewriting import attributes, reads

_KEEPING_ONE_VALUE = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Cast", "Identity")
_PAST_ANY_RANK = 64


class Matcher:
    """`nodes` are those of `lowered`, as the rules so far have left them."""

    def __init__(self, nodes: list[NodeProto], lowered: LoweredGraph) -> None:
        self.constants, self.varying, self._lowered = lowered.constants, lowered.varying, lowered
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers = defaultdict[str, list[NodeProto]](list)
        for node in nodes:
            for name in reads(node):
                self._readers[name].append(node)

    def readers(self, name: str) -> list[NodeProto]:
        return self._readers[name]

    def uses(self, name: str) -> int:
        return len(self._readers[name]) + self._lowered.outputs.count(name)

    def rank(self, name: str) -> int:
        """Return how many axes a value has, or 0 if that is not known."""
        return self._lowered.ranks.get(name, 0)

    def producer(self, name: str, *operators: str) -> NodeProto | None:
        """Return the node that computes a value, if it is one of these operators."""
        node = self._producers.get(name)
        return node if node and node.op_type in operators else None

    def private(self, name: str, *operators: str) -> NodeProto | None:
        """As `producer`, but only if the value has a single reader. Fusing then saves its work."""
        return self.producer(name, *operators) if self.uses(name) == 1 else None

    def number(self, node: NodeProto, name: str) -> float | None:
        """Return the value of a node's input, if that is a constant float or exponent."""
        if not (name in self.constants and self.is_one_value(node, name)):
            return None
        array = self.constants[name]
        return float(array.item()) if array.dtype.kind == "f" or node.op_type == "Pow" else None

    def is_one_value(self, node: NodeProto, name: str) -> bool:
        """Whether a node's input is a single number, which gives its result no further axes."""
        if (array := self.constants.get(name)) is None or array.ndim <= 1 or array.size != 1:
            return self._is_scalar(name)
        return any(self.rank(other) >= array.ndim for other in node.input if other in self.varying)

    def _is_scalar(self, name: str) -> bool:
        """Whether it is one number, with one axis at most. It may be worked out from a shape."""
        if name in self.constants:
            return self.constants[name].shape in ((), (1,))
        if name in self.varying or not (node := self._producers.get(name)):
            return False
        if node.op_type in _KEEPING_ONE_VALUE:
            return all(map(self._is_scalar, node.input))
        if node.op_type == "Shape":
            settings = attributes(node)
            return _is_one_place(settings.get("start", 0), settings.get("end", _PAST_ANY_RANK))
        if node.op_type not in ("Gather", "Slice") or not self.producer(node.input[0], "Shape"):
            return False
        places = [self.constants.get(name) for name in node.input[1:3]]
        numbers = [int(x.item()) for x in places if x is not None and x.size == 1]
        is_known = len(numbers) == len(places)
        return is_known and (node.op_type == "Gather" or _is_one_place(*numbers))


def _is_one_place(start: int, end: int) -> bool:
    return end >= _PAST_ANY_RANK if start == -1 else end == start + 1


def either_way(node: NodeProto) -> Iterator[tuple[str, str]]:
    """Yield the two inputs of an Add or a Mul in both orders."""
    first, second = node.input
    yield from ((first, second), (second, first))


def in_place_of(
    node: NodeProto, operator: str, inputs: Sequence[str], **settings: Any
) -> NodeProto:
    return helper.make_node(operator, inputs, node.output, node.name, **settings)
