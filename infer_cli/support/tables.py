"""Tables of text, and laying them out in columns."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from infer_cli.support.text import printable


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def align(rows: Sequence[Sequence[str]], gap: int = 2, numbers: bool = False) -> list[str]:
    """Return a line for each row, with the cells escaped for a terminal and padded into columns.

    With `numbers`, all columns but the first are right-aligned. A row of one cell is a heading,
    which does not widen its column.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = zip_longest(*(row for row in cells if len(row) > 1), fillvalue="")
    first_width, *widths = (max(map(width, column)) for column in columns)
    pad = partial(padded, right_aligned=numbers)
    return [
        (" " * gap).join([padded(first, first_width), *map(pad, others, widths)]).rstrip()
        for first, *others in cells
    ]


def width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.isascii():  # Spares most runs the import.
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def padded(text: str, columns: int, right_aligned: bool = False) -> str:
    spaces = " " * (columns - width(text))
    return spaces + text if right_aligned else text + spaces
