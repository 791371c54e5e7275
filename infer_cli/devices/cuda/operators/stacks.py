"""The table of operators, and the helpers for stacks that the operators share."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from onnx import NodeProto
from torch import Tensor

from infer_cli.formats.rewriting import attributes

Ints = Sequence[int] | None
Floats = Sequence[float] | None
Objection = Callable[[NodeProto], str | None]  # Returns why a node cannot run, or None if it can.
Precision = Literal["narrow", "wide"] | None
"""Whether an operator computes in the program's narrow type, in float32 because float16 would
overflow, or (None) in the type of its inputs."""


class Operator(NamedTuple):
    """An ONNX operator. The parameters of `function` are the node's inputs and attributes."""

    function: Callable[..., Any]
    on_host: tuple[int, ...]  # Which inputs it takes as Python numbers. Those must be constant.
    precision: Precision
    objection: Objection | None
    addends: tuple[int, ...]  # Which inputs it is given as None if they are constant zeros.


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    on_host: tuple[int, ...] = (),
    precision: Precision = None,
    objection: Objection | None = None,
    addends: tuple[int, ...] = (),
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that registers a function for these space-separated operators."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for name in names.split():
            OPERATORS[name] = Operator(function, on_host, precision, objection, addends)
        return function

    return register


def only(**allowed: Sequence[object]) -> Objection:
    """Return an objection to any other value of these attributes, and to a second output."""

    def objection(node: NodeProto) -> str | None:
        values = attributes(node)
        wrong = [name for name in allowed if name in values and values[name] not in allowed[name]]
        reasons = [f"{name} is {values[name]}" for name in wrong]
        if len(node.output) > 1:
            reasons.append("it has several results")
        return ", ".join(reasons) or None

    return objection


def dim(axis: int) -> int:
    """Return the dimension of a stack that holds an axis of the graph's tensor."""
    return axis + 1 if axis >= 0 else axis


def aligned(*stacks: Tensor) -> list[Tensor]:
    """Bring stacks to one rank, so that they broadcast as the graph's tensors would."""
    rank = max(x.ndim for x in stacks)
    return [x[(slice(None), *[None] * (rank - x.ndim))] for x in stacks]


def as_images(x: Tensor) -> Tensor:
    """Merge the stack's axis with the graph's batch axis, in the layout of the tensor cores."""
    merged = x.flatten(0, 1)
    return merged.contiguous(memory_format=torch.channels_last) if merged.ndim == 4 else merged


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last axes with `value`. A negative amount crops."""
    amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x
