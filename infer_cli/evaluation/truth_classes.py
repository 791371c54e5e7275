"""The class of each row of a truth file, which may give both a label and an index."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.evaluation.truth_files import TruthRow
from infer_cli.spec.labels.lookup import ClassLookup, as_number
from infer_cli.support.notes import note
from infer_cli.support.text import plural


def classes_of(rows: Sequence[TruthRow], classes: ClassLookup, path: Path) -> list[int]:
    """The label counts. The index settles a label that classes share, or that none of them has."""
    matches = cache(classes.matches)
    both = [row for row in rows if row.number and matches(row.name)]
    if differing := [row for row in both if as_number(row.number) not in matches(row.name)]:
        row, count = differing[0], plural(len(differing), "row")
        example = f"line {row.line} has {row.name!r} and {row.number}"
        note(f"label and index disagree in {count} of {path}, and the label counts: {example}")
    unknown = [row for row in rows if not matches(row.name)]
    trusts_index = bool(unknown) and not differing and _index_can_stand_in(unknown, rows)
    if trusts_index:
        row, count = unknown[0], plural(len(unknown), "row")
        example = f"line {row.line} has {row.name!r} and {row.number}"
        note(f"the index counts in {count} of {path} whose label is not the model's: {example}")
    elif blank := next((row for row in unknown if not row.name), None):
        raise Error(f"line {blank.line} of {path} has no class", hint="fill or remove it")

    def by_index(row: TruthRow) -> int | None:
        index, named = as_number(row.number), matches(row.name)
        is_usable = index in named if named else trusts_index and matches(row.number)
        return index if is_usable else None

    settled = [by_index(row) for row in rows]
    rest = (row.name for row, index in zip(rows, settled) if index is None)
    named = classes.resolve(rest, str(path))
    return [named[row.name] if index is None else index for row, index in zip(rows, settled)]


def _index_can_stand_in(unknown: Sequence[TruthRow], rows: Sequence[TruthRow]) -> bool:
    """Whether the unknown labels are other names for their classes, rather than typing errors.

    They are if each index has one label throughout, and the indices do not just count the rows.
    """
    pairs = {(row.number, row.name) for row in rows if row.name}
    numbers = [as_number(row.number) for row in rows]
    counts_rows = any(numbers == [*range(first, first + len(rows))] for first in (0, 1))
    return all(row.number for row in unknown) and len(dict(pairs)) == len(pairs) and not counts_rows
