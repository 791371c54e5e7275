"""Working out which columns of a truth file hold the image and its class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.sources.names import IMAGE_SUFFIXES, RAW_SUFFIXES
from infer_cli.spec.labels.lookup import ClassLookup, as_number
from infer_cli.support.notes import note

ENDINGS = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES | RAW_SUFFIXES)
IMAGE = re.compile(rf"(?i).*\.(?:{ENDINGS})", re.DOTALL)

# Column titles, the likeliest first.
_PATH_TITLES = (
    *("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img"),
    *("imagefile", "imageid", "photo", "picture", "fname", "name", "id"),
)
_TRUTH_TITLES = ("truth", "groundtruth", "truelabel", "trueclass", "actual", "expected", "ytrue")
_LABEL_TITLES = ("label", "class", "classname", "labelname", "category", "target", "wnid", "synset")
_INDEX_TITLES = ("classindex", "classidx", "classid", "labelindex", "labelid", "index")
_LIST_TITLES = ("truelabels", "labels", "tags", "classes", "categories", "keywords")
_PREDICTION_TITLE = re.compile(r"(index|label)\d+|.*pred.*")  # Ours are label_2, label_3, ...
_NUMBERED_TITLE = re.compile(r"(label|class|tag)\d+")
_PRESENCE_TITLES = ("confidence", "present", "value")  # As in Open Images.
_UNMARKED = ("false", "no", "-1", "")
_TITLE_ROWS = 10

_Rows = list[list[str]]


@dataclass(frozen=True)
class Columns:
    """Where things are in a truth file. Rows and columns count from 0."""

    start: int  # The first row of data.
    image: int
    label: int = 0
    number: int | None = None  # The class's index, where that stands beside its label.
    one_hot: Mapping[int, str] = field(default_factory=dict)
    """Instead of `label`, the class that a mark in each of these columns stands for."""
    more_labels: tuple[int, ...] = ()  # Further columns of classes, where an image has several.
    presence: int | None = None  # A column whose 0 says that the row's class is absent.


def is_marked(cell: str) -> bool:
    return as_number(cell) == 1 or cell.lower() in ("true", "yes", "x")


def find_columns(rows: _Rows, classes: ClassLookup, path: Path, lists: bool) -> Columns:
    """With `lists`, an image may have several classes or none."""
    has_image = (len(cells) > 1 and any(map(IMAGE.fullmatch, cells)) for cells in rows)
    first = next((number for number, is_data in enumerate(has_image) if is_data), None)
    # Titles may stand above the header, so the row nearest to the data is tried first.
    for number in range(len(rows[:_TITLE_ROWS])) if first is None else reversed(range(first)):
        titles = [*map(_title, rows[number])]
        if first is None:
            images = [titles.index(title) for title in _PATH_TITLES if title in titles]
        else:
            images = [n for n, cell in enumerate(rows[first]) if IMAGE.fullmatch(cell)]
        if images and (columns := _Table(rows, number, images[0], classes).by_titles(path, lists)):
            return columns
    return _by_content(rows, first or 0, classes, path, lists)


def _title(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _is_row_number(values: list[str]) -> bool:
    return any(values == [str(n + first) for n in range(len(values))] for first in (0, 1))


class _Table:
    """The columns under a row that may be the header, except for the image's."""

    def __init__(self, rows: _Rows, header_at: int, image: int, classes: ClassLookup) -> None:
        self._header, self._start = rows[header_at], header_at + 1
        self._image, self._classes = image, classes
        body = [row for row in rows[self._start :] if row != self._header]
        columns = zip_longest(self._header, *body, fillvalue="")
        self._cells = {
            n: cells for n, (_, *cells) in zip(range(len(self._header)), columns) if n != image
        }

    def by_titles(self, path: Path, lists: bool) -> Columns | None:
        """Return None if the row is no header, or its titles say nothing about the classes."""
        if truth := self._titled(_TRUTH_TITLES):  # Beside that, a `label` is some model's answer.
            return Columns(self._start, self._image, truth[0])
        if (lists or len(self._header) == 2) and (listed := self._titled(_LIST_TITLES)):
            return Columns(self._start, self._image, listed[0])
        if lists and self._titled(("label1", "class1", "tag1")):
            first, *more = (
                n for n in self._cells if _NUMBERED_TITLE.fullmatch(_title(self._header[n]))
            )
            return Columns(self._start, self._image, first, more_labels=tuple(more))
        titled = self._titled((*_LABEL_TITLES, *_INDEX_TITLES))
        counters = [n for n in self._titled(("index",)) if _is_row_number(self._cells[n])]
        informative = [n for n in titled if n not in counters]
        if not informative and (one_hot := self._one_hot(lists)):
            return Columns(self._start, self._image, one_hot=one_hot)
        if not titled:
            return None
        numeric = [n for n in titled if self._is_numeric(n)]
        # Names count before numbers, which go stale when a person corrects a name.
        named = [n for n in titled if n not in numeric and any(self._are_classes(n))]
        untitled = [n for n in self._cells if n not in titled and self._holds_labels(n)]
        if not named and not self._titled(_LABEL_TITLES):
            named = untitled
        usable = [n for n in informative if n in numeric] or informative or titled
        label = (named or usable)[0]
        numbers = [n for n in numeric if n != label]
        number = min(numbers, key=lambda n: n not in informative, default=None)
        for other in dict.fromkeys([*titled, *untitled]):
            if other != label and other not in numeric and self._disagree(label, other):
                used, ignored = self._header[label], self._header[other]
                note(f"the classes in {path} are taken from {used!r}, and {ignored!r} differs")
        flags = (n for n in self._titled(_PRESENCE_TITLES) if self._is_zero_or_one(n))
        presence = next(flags, None) if lists else None
        return Columns(self._start, self._image, label, number, presence=presence)

    def _titled(self, titles: tuple[str, ...]) -> list[int]:
        return [n for title in titles for n in self._cells if _title(self._header[n]) == title]

    def _is_numeric(self, column: int) -> bool:
        values = {*self._cells[column]} - {""}
        return bool(values) and all(as_number(value) is not None for value in values)

    def _is_zero_or_one(self, column: int) -> bool:
        return {*map(as_number, self._cells[column])} <= {0, 1}

    def _are_classes(self, column: int) -> list[bool]:
        return [bool(self._classes.matches(value)) for value in {*self._cells[column]} - {""}]

    def _holds_labels(self, column: int) -> bool:
        if _PREDICTION_TITLE.fullmatch(_title(self._header[column])) or self._is_numeric(column):
            return False
        return any(self._cells[column]) and all(self._are_classes(column))

    def _disagree(self, column: int, other: int) -> bool:
        pairs, matches = set(zip(self._cells[column], self._cells[other])), self._classes.matches
        return any(b and not matches(a) & matches(b) for a, b in pairs)

    def _one_hot(self, lists: bool) -> dict[int, str]:
        """Return each column's class, if the table has a column of 0 and 1 for each class."""

        def is_flag(cell: str) -> bool:
            return is_marked(cell) or as_number(cell) == 0 or cell.lower() in _UNMARKED

        flags = {
            n: title if self._classes.matches(title) else re.sub("^(label|class)_", "", title)
            for n, cells in self._cells.items()
            if (title := self._header[n]) and all(map(is_flag, {*cells}))
        }
        known = {n: name for n, name in flags.items() if self._classes.matches(name)}
        marks = (sum(map(is_marked, row)) for row in zip(*(self._cells[n] for n in flags)))
        are_classes = set(marks) == {1} or (lists and len(known) > len(flags) / 2)
        if len(flags) > 1 and are_classes and all(any(self._cells[n]) for n in flags):
            return flags  # A title that is no class is reported later.
        # Under a lone `dog`, 0 and 1 are plain indices if that is class 1.
        is_index = (
            as_number(t) is not None or self._classes.matches(t) == {1} for t in known.values()
        )
        return {} if len(known) == 1 and all(is_index) else known


def _by_content(rows: _Rows, start: int, classes: ClassLookup, path: Path, lists: bool) -> Columns:
    """Go by the first row of data, in a file without a header that we know."""
    first = rows[start] if rows else []
    image = next((n for n, cell in enumerate(first) if IMAGE.fullmatch(cell)), 0)
    others = [n for n, cell in enumerate(first) if n != image and cell]
    if lists and all(_are_all_classes(row[image + 1 :], classes) for row in rows[start:]):
        return Columns(
            start, image, image + 1, more_labels=(*range(image + 2, max(map(len, rows))),)
        )
    columns = [[*cells] for cells in zip_longest(*rows[start:], fillvalue="")]
    others = [n for n in others if not _is_row_number(columns[n])] or others
    if len(others) > 1 and not classes.matches(", ".join(first[n] for n in others)):
        others = [n for n in others if classes.matches(first[n])] or others
        if len(others) > 1:
            hint = "add a header row with the titles path and label"
            raise Error(f"cannot tell which column of {path} holds the class", hint=hint)
    return Columns(start, image, others[0] if others else image + 1)


def _are_all_classes(cells: list[str], classes: ClassLookup) -> bool:
    """Whether the cells are names of classes. Numbers could be flags, or counts."""
    return all(classes.matches(cell) and not classes.is_index(cell) for cell in cells if cell)
