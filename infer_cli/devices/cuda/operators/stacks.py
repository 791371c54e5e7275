"""How an operator is declared, and what they all do to stacks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.lowering import Node

Ints = Sequence[int] | None


class Operator(NamedTuple):
    function: Callable[..., Any]
    on_host: tuple[int, ...]
    """The inputs that it takes as Python numbers, which cannot depend on the data."""
    kind: str
    """`weighs` runs in the narrow type, and `wide` in float32, where float16 would overflow."""
    objection: Callable[[Node], str | None] | None


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    on_host: tuple[int, ...] = (),
    kind: str = "",
    objection: Callable[[Node], str | None] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names.split(), Operator(function, on_host, kind, objection)))
        return function

    return register


def only(**allowed: Sequence[object]) -> Callable[[Node], str | None]:
    """Objects to any other value of these attributes, and to a second result."""

    def objection(node: Node) -> str | None:
        given = ((name, node.settings[name]) for name in allowed if name in node.settings)
        wrong = [f"{name} is {value}" for name, value in given if value not in allowed[name]]
        return ", ".join(wrong + ["it has several results"] * (len(node.outputs) > 1)) or None

    return objection


def dim(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def aligned(*stacks: Tensor) -> list[Tensor]:
    """Of one rank, so that they broadcast as the graph means them to."""
    rank = max(x.ndim for x in stacks)
    return [x[(slice(None), *[None] * (rank - x.ndim))] for x in stacks]


def full(x: Tensor, count: int) -> Tensor:
    return x.expand(count, *x.shape[1:])


def as_images(x: Tensor) -> Tensor:
    """The stack and the graph's own batch as one axis, in the layout of the tensor cores."""
    merged = x.flatten(0, 1)
    return merged.contiguous(memory_format=torch.channels_last) if merged.ndim == 4 else merged


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], **how: Any) -> Tensor:
    amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
    return F.pad(x, amounts, **how) if any(amounts) else x
