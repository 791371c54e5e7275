"""Picking a repeatable sample."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Pick at most `count` items, from all over the sequence."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]
