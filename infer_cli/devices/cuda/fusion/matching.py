"""`Matcher`: the questions that the rules ask of a graph."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from onnx import NodeProto, helper

from infer_cli.formats.rewriting import attributes, reads
from infer_cli.support.arrays import Array

_KEEPING_ONE_VALUE = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Cast", "Identity")
_PAST_ANY_RANK = 64


class Matcher:
    """`varying` names the values that depend on the inputs' contents."""

    def __init__(
        self,
        nodes: list[NodeProto],
        outputs: list[str],
        constants: dict[str, Array],
        varying: Collection[str],
    ) -> None:
        self.constants, self.varying = constants, varying
        self._producers = {name: node for node in nodes for name in node.output}
        self._uses = Counter([*outputs, *(name for node in nodes for name in reads(node))])

    def producer(self, name: str, *operators: str) -> NodeProto | None:
        """Return the node that computes a value, if it is one of these operators."""
        node = self._producers.get(name)
        return node if node and node.op_type in operators else None

    def private(self, name: str, *operators: str) -> NodeProto | None:
        """As `producer`, but only if the value has a single reader. Fusing then saves its work."""
        return self.producer(name, *operators) if self._uses[name] == 1 else None

    def number(self, name: str) -> float | None:
        """Return a constant's value, if it is a single float."""
        array = self.constants.get(name)
        is_number = array is not None and array.shape in ((), (1,)) and array.dtype.kind == "f"
        return float(array.item()) if array is not None and is_number else None

    def is_one_value(self, name: str) -> bool:
        """Whether it is a single number, which may be worked out from the size of an axis."""
        if name in self.constants:
            return self.constants[name].shape in ((), (1,))
        if name in self.varying or not (node := self._producers.get(name)):
            return False
        if node.op_type in _KEEPING_ONE_VALUE:
            return all(map(self.is_one_value, node.input))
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
