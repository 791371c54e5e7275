"""Truth files as people and spreadsheets save them: each row an image and its class."""

import csv
import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.evaluation.reading import read_text
from infer_cli.evaluation.truth_columns import ENDINGS, IMAGE, Columns, find_columns, is_marked
from infer_cli.evaluation.truth_lists import listed_classes
from infer_cli.jobs.writers.csv import LIST_SEPARATOR, unescaped
from infer_cli.spec.labels.lookup import ClassLookup, as_number

_SPACED = re.compile(rf"(?i)\"?(.*?\.(?:{ENDINGS}))\"?\s+(.*)|(\S+)\s+(.*)")
_REPORTS_LIST_HEADER = ["path", "labels"]  # Such a file is read as lists, whatever the model.

_Table = list[tuple[int, list[str]]]  # Each row's line number and cells.


class TruthRow(NamedTuple):
    line: int
    path: str
    name: str  # Of the class, as it was written.
    number: str = ""  # From a second column, which gives the class's index.


def read_rows(
    path: Path, classes: ClassLookup, encoding: str | None = None, lists: bool = False
) -> list[TruthRow]:
    """With `lists`, a line gives a row for each class that it lists, or one without a name."""
    lines = read_text(path, "truth file", encoding).splitlines(keepends=True)
    # The right separator leaves the most rows with an image's name alone in one cell.
    tables = {delimiter: _split(lines, delimiter) for delimiter in ",\t;| "}
    delimiter, table = max(tables.items(), key=lambda item: _separator_score(item[1]))
    table = [(line, cells) for line, cells in table if any(cells) and not _is_comment(cells)]
    columns = find_columns([cells for _, cells in table], classes, path, lists)
    width = max((len(cells) for _, cells in table), default=0)
    # A list whose separators were not quoted runs on past the last column that has a title.
    header = table[columns.start - 1][1] if columns.start else []
    runs_on = header and not any(header[columns.label + 1 :])
    may_be_blank, rows = lists or header == _REPORTS_LIST_HEADER, list[TruthRow]()
    for line, cells in table[columns.start :]:
        if columns.start and cells == table[columns.start - 1][1]:
            continue  # The header again, from files that were joined.
        where, written = f"line {line} of {path}", delimiter.join(cells)
        cells = cells + [""] * (width + 1 - len(cells))
        if columns.one_hot:
            names = _marked_classes(cells, columns, where, lists)
        elif header == _REPORTS_LIST_HEADER and not lists:
            cell = _unquoted(cells[columns.label])
            names = [cell] if classes.matches(cell) else cell.split(LIST_SEPARATOR)
        elif columns.presence is not None and not is_marked(cells[columns.presence]):
            names = []
        elif lists:
            listed = [cells[n] for n in (columns.label, *columns.more_labels)]
            listed = cells[columns.label :] if runs_on else listed
            names = listed_classes([*map(_unquoted, listed)], delimiter, classes)
        else:
            names = [_unquoted(_named_class(cells[columns.label :], delimiter, classes))]
        number = "" if columns.number is None or len(names) != 1 else cells[columns.number]
        if not cells[columns.image] or not (may_be_blank or names[0] or number):
            missing = "class" if cells[columns.image] else "image"
            raise Error(f"{where} has no {missing}: {written}", hint="fill or remove it")
        image = _unquoted(cells[columns.image])
        rows += [TruthRow(line, image, _unescaped(n, classes), number) for n in names or [""]]
    if not rows:
        raise Error(f"there are no images in {path}", hint="each row needs a path and a class")
    return _from_vectors(rows, classes) if lists else rows


def _from_vectors(rows: list[TruthRow], classes: ClassLookup) -> list[TruthRow]:
    """If every list has a 0 or a 1 for each class, return a row for each class that has a 1."""
    lines = [list(of_line) for _, of_line in groupby(rows, lambda row: row.line)]
    flags = [[as_number(row.name) for row in line] for line in lines]
    if not all(len(line) == classes.count and {*line} <= {0, 1} for line in flags):
        return rows
    return [
        line[0]._replace(name=name)
        for line, marks in zip(lines, flags)
        for name in [classes.name_of(n) for n, mark in enumerate(marks) if mark] or [""]
    ]


def _named_class(cells: list[str], delimiter: str, classes: ClassLookup) -> str:
    """Return the first cell, or all of them if they are one name whose commas were not quoted."""
    joined = f"{delimiter} ".join(filter(None, cells))
    is_split = cells[0] and joined != cells[0]
    return joined if is_split and classes.matches(joined) else cells[0]


def _marked_classes(cells: list[str], columns: Columns, where: str, lists: bool) -> list[str]:
    marked = [name for column, name in columns.one_hot.items() if is_marked(cells[column])]
    if len(marked) != 1 and not lists:
        found = " and ".join(map(repr, marked)) or "no class"
        hint = "mark exactly one in each row, or for a multi-label model give --scores sigmoid"
        raise Error(f"{where} marks {found}", hint=hint)
    return marked


def _unquoted(cell: str) -> str:
    """A spreadsheet, and our own CSV, put a quote before what would be read as a formula."""
    return re.sub("^'(?=[-=+@'])", "", cell)


def _unescaped(name: str, classes: ClassLookup) -> str:
    """Our own CSV writes some characters as `\\xNN`."""
    if "\\x" not in name or (classes.matches(name) and not classes.matches(unescaped(name))):
        return name
    return unescaped(name)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not IMAGE.fullmatch(cells[0]) and cells[0] != "#"


def _split(lines: list[str], delimiter: str) -> _Table:
    if delimiter == " ":
        matches = ((line.strip(), _SPACED.fullmatch(line.strip())) for line in lines)
        cells = ([c.strip('"') for c in m.groups() if c] if m else [line] for line, m in matches)
        return list(enumerate(cells, 1))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []


def _separator_score(table: _Table) -> tuple[int, int]:
    wide = [cells for _, cells in table if len(cells) > 1]
    return sum(any(map(IMAGE.fullmatch, cells)) for cells in wide), len(wide)
