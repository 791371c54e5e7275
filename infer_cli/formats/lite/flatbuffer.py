"""Reading FlatBuffers that may be damaged.

The `flatbuffers` package trusts its input: it follows an offset to before the start of the file,
and cuts a string short in silence. Here each read is checked, and the total work is limited.
A field is named by its slot, which is its position in its table in the schema. A union takes two.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from infer_cli.support.arrays import Array

_SPARE_ITEMS = 100_000


class Damaged(Exception):
    """A file contradicts its own format. The message says how."""


class Buffer:
    """The bytes of a FlatBuffer."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        # Many offsets can lead to one long vector, so a small file could describe endless work.
        self._items_left = len(data) + _SPARE_ITEMS

    def root(self) -> "Table":
        return Table(self, self.number("I", 0))

    def span(self, start: int, length: int) -> memoryview:
        if start < 0 or start + length > len(self._data):
            raise Damaged("an offset leads outside the file")
        return self._data[start : start + length]

    def number(self, code: str, start: int) -> Any:
        return struct.unpack(f"<{code}", self.span(start, struct.calcsize(f"<{code}")))[0]

    def spend(self, items: int) -> None:
        self._items_left -= items
        if self._items_left < 0:
            raise Damaged("it lists more than a file of its size can hold")


class Table:
    """One table. A vector or a string that is absent reads as an empty one."""

    def __init__(self, buffer: Buffer, start: int) -> None:
        self._buffer, self._start = buffer, start
        self._vtable = start - buffer.number("i", start)
        self._slots = buffer.number("H", self._vtable) // 2 - 2

    def number(self, slot: int, code: str, default: Any = 0) -> Any:
        start = self._position(slot)
        return default if start is None else self._buffer.number(code, start)

    def table(self, slot: int) -> "Table | None":
        start = self._target(slot)
        return None if start is None else Table(self._buffer, start)

    def tables(self, slot: int) -> list["Table"]:
        start, count = self._vector(slot, 4)
        self._buffer.spend(4 * count)
        places = range(start, start + 4 * count, 4)
        return [Table(self._buffer, at + self._buffer.number("I", at)) for at in places]

    def data(self, slot: int) -> memoryview:
        """Return a vector of bytes, without copying it."""
        return self._buffer.span(*self._vector(slot, 1))

    def array(self, slot: int, code: str) -> Array:
        dtype = np.dtype(f"<{code}")
        start, count = self._vector(slot, dtype.itemsize)
        self._buffer.spend(count)
        return np.frombuffer(self._buffer.span(start, count * dtype.itemsize), dtype)

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        return tuple(self.array(slot, code).tolist())

    def text(self, slot: int) -> str:
        return self.array(slot, "B").tobytes().decode(errors="replace")

    def _position(self, slot: int) -> int | None:
        offset = self._buffer.number("H", self._vtable + 4 + 2 * slot) if slot < self._slots else 0
        return self._start + offset if offset else None

    def _target(self, slot: int) -> int | None:
        start = self._position(slot)
        return None if start is None else start + int(self._buffer.number("I", start))

    def _vector(self, slot: int, item_bytes: int) -> tuple[int, int]:
        """Return where a vector's items start, and how many there are."""
        if (start := self._target(slot)) is None:
            return 0, 0
        count = self._buffer.number("I", start)
        self._buffer.span(start + 4, count * item_bytes)
        return start + 4, count


def read_fields(table: Table | None, fields: Sequence[str]) -> dict[str, Any]:
    """Return the values of a table's first fields by name. An absent table has all the defaults.

    A field is described as "NAME CODE" or "NAME CODE DEFAULT", and "" skips one. CODE is its type
    as `struct` spells it, in square brackets for a vector.
    """
    values: dict[str, Any] = {}
    for slot, field in enumerate(fields):
        if not field:
            continue
        name, code, *given = field.split()
        if code.startswith("["):
            values[name] = table.numbers(slot, code[1]) if table else ()
        else:
            default = (float if code == "f" else int)(given[0] if given else 0)
            values[name] = table.number(slot, code, default) if table else default
    return values
