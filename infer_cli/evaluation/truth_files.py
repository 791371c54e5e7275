"""Truth files as people and spreadsheets save them: each row an image and its class."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.evaluation.reading import read_text
from infer_cli.sources.folder import IMAGE_SUFFIXES

# Column titles, the likeliest first.
_PATH_TITLES = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img"),
    *("imagefile", "imageid", "photo", "picture", "fname", "name", "id"),
)
_CLASS_TITLES = (
    *("truth", "groundtruth", "truelabel", "trueclass", "index", "classindex", "classid"),
    *("labelid", "label", "class", "classname", "category", "target", "wnid", "synset"),
)
_TITLE_ROWS = 10
_ENDING = "|".join(suffix.decode()[1:] for suffix in IMAGE_SUFFIXES)
_IMAGE = re.compile(rf"(?i).*\.(?:{_ENDING})", re.DOTALL)
_SPACED = re.compile(rf"(?i)\"?(.*?\.(?:{_ENDING}))\"?\s+(.*)|(\S+)\s+(.*)")

_Table = list[tuple[int, list[str]]]  # Each row's line number and cells.


class TruthRow(NamedTuple):
    line: int
    path: str
    name: str  # Of the class, as it was written.


def read_rows(
    path: Path, is_class: Callable[[str], bool], encoding: str | None = None
) -> list[TruthRow]:
    lines = read_text(path, "truth file", encoding).splitlines(keepends=True)
    # The right separator leaves the most rows with an image's name alone in one cell.
    tables = {delimiter: _split(lines, delimiter) for delimiter in ",\t;| "}
    delimiter, table = max(tables.items(), key=lambda item: _separator_score(item[1]))
    table = [(line, cells) for line, cells in table if any(cells) and not _is_comment(cells)]
    start, path_at, class_at = _columns(table, is_class, path)
    rows = []
    for line, cells in table[start:]:
        if start and cells == table[start - 1][1]:  # The header again, from files joined together.
            continue
        cells = cells + [""] * (max(path_at, class_at) + 1 - len(cells))
        name = cells[class_at]
        # Commas in an unquoted last column belong to the name.
        joined = f"{delimiter} ".join(filter(None, cells[class_at:]))
        if not is_class(name) and is_class(joined):
            name = joined
        if not cells[path_at] or not name:
            missing = "class" if cells[path_at] else "image"
            message = f"line {line} of {path} has no {missing}: {delimiter.join(cells)}"
            raise Error(message, hint="fill or remove it")
        # A spreadsheet, and our own CSV, put a quote before what would be read as a formula.
        image, name = (re.sub("^'(?=[-=+@'])", "", cell) for cell in (cells[path_at], name))
        rows.append(TruthRow(line, image, name))
    if not rows:
        raise Error(f"there are no images in {path}", hint="each row needs a path and a class")
    return rows


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not _IMAGE.fullmatch(cells[0]) and cells[0] != "#"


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
    return sum(any(map(_IMAGE.fullmatch, cells)) for cells in wide), len(wide)


def _columns(table: _Table, is_class: Callable[[str], bool], path: Path) -> tuple[int, int, int]:
    """Return the first row of data, the column of the image, and the column of its class."""
    has_image = (len(cells) > 1 and any(map(_IMAGE.fullmatch, cells)) for _, cells in table)
    data = next((number for number, is_data in enumerate(has_image) if is_data), None)
    for number, (_, cells) in enumerate(table[: _TITLE_ROWS if data is None else data]):
        titles = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        path_at = [titles.index(t) for t in _PATH_TITLES if t in titles]
        if data is not None:
            path_at = [n for n, cell in enumerate(table[data][1]) if _IMAGE.fullmatch(cell)]
        class_at = [titles.index(t) for t in _CLASS_TITLES if t in titles]
        # Beside another column of classes, an `index` that counts the rows is only a row number.
        class_at = [n for n in class_at if not _is_row_number(table[number + 1 :], n)] or class_at
        if path_at and class_at:
            return number + 1, path_at[0], class_at[0]
    start = data or 0
    first = table[start][1] if table else []
    image_at = next((n for n, cell in enumerate(first) if _IMAGE.fullmatch(cell)), 0)
    others = [n for n, cell in enumerate(first) if n != image_at and cell]
    others = [n for n in others if not _is_row_number(table[start:], n)] or others
    if len(others) > 1 and not is_class(", ".join(first[n] for n in others)):
        others = [n for n in others if is_class(first[n])] or others
        if len(others) > 1:
            hint = "add a header row with the titles path and label"
            raise Error(f"cannot tell which column of {path} holds the class", hint=hint)
    return start, image_at, others[0] if others else image_at + 1


def _is_row_number(table: _Table, column: int) -> bool:
    values = [cells[column] if column < len(cells) else "" for _, cells in table]
    return any(values == [str(n + first) for n in range(len(values))] for first in (0, 1))
