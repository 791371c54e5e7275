"""Finding the examples and their classes, from folders or from a truth file."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.evaluation.class_folders import class_folders
from infer_cli.evaluation.truth_files import read_rows
from infer_cli.evaluation.truth_images import note_left_out, one_class, rows_by_image
from infer_cli.sources import folder
from infer_cli.sources.finder import Finder, without_failed_listings
from infer_cli.sources.kinds import is_local_file
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.sources.urls import public_name
from infer_cli.spec.labels import INDICES
from infer_cli.spec.labels.folder_names import UNSURE
from infer_cli.spec.labels.lookup import ClassLookup, normalized
from infer_cli.support.notes import note

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NO_NAME = re.compile(
    r"(?is)true|false|[-+.\de]*\d|.*(, |;).*"
)  # A flag, a score, or several cells.
_LAYOUT_HINT = "put the examples of each class in a folder of its name, or give --truth"


class Examples(NamedTuple):
    names: list[str]  # Of the classes, in order.
    classes: dict[Source, int]
    failed_listings: list[Source]  # The archives and prefixes that could not be read to their end.


class _AnyName(ClassLookup):
    """Stands for a model's classes where there is no model yet, so that any word may be one."""

    def __init__(self) -> None:
        super().__init__(INDICES, None)

    def matches(self, name: str) -> set[int]:
        """The index is made up. It serves only to tell whether two columns agree."""
        is_word = name.strip() and not _NO_NAME.fullmatch(name)
        return super().matches(name) or ({hash(normalized(name))} if is_word else set())


def find_examples(
    paths: Sequence[str], truth: Path | None, selection: Selection, encoding: str | None
) -> Examples:
    (finder := Finder(paths, selection)).require_every_input()
    if not truth and is_local_file(finder.root) and not folder.claims(finder.root):
        raise Error(f"{finder.root} is not a folder", hint=_LAYOUT_HINT)
    found, root = [source for source in finder.start() if source], public_name(finder.root)
    sources = without_failed_listings(found)
    if passed_over := selection.passed_over_text():
        note(passed_over)
    if truth:
        written = _from_file(truth, finder.root, sources, selection, encoding)
    elif any(source.known_classes is not None for source in sources):
        written = _from_stored_classes(sources)
    else:
        written = _from_folders(root, sources, selection, is_whole=len(paths) == 1)
    names = sorted(set(written.values()), key=_natural_order)
    if len(names) < 2:
        count = f"only one class, {names[0]!r}" if names else "no class"
        hint = "add examples of what the other pictures show" if names else _LAYOUT_HINT
        raise Error(f"{truth or root} has {count}, and it takes two to choose between", hint=hint)
    if alike := _spellings_of_one_name(names, _letters):
        note(f"{' and '.join(alike)} are nearly the same name, but are taken as two classes")
    indices = {name: index for index, name in enumerate(names)}
    classes = {source: indices[written[source]] for source in sources if source in written}
    classes |= {source: indices[name] for source, name in written.items()}
    return Examples(names, classes, [source for source in found if source.inner == ""])


def _from_stored_classes(sources: Sequence[Source]) -> dict[Source, str]:
    stored = ((source, source.known_classes or ()) for source in sources)
    written = {source: own[0].name for source, own in stored if len(own) == 1}
    note_left_out(len(sources) - len(written), "with several classes or none", "not used")
    return written


def _from_folders(
    root: str, sources: Sequence[Source], selection: Selection, is_whole: bool
) -> dict[Source, str]:
    """`is_whole` is whether all of `root` was searched, so that no subfolder should be empty."""
    readable = [s for s in sources if not s.is_failed_listing or "/" in s.key[:-1]]
    inside = class_folders(readable, is_class=lambda name: False)
    written = {source: name for source, name in inside.items() if name != UNSURE}
    names = set(written.values())
    are_nested = all(source.key.count("/") > 1 for source in written)
    if names and are_nested and {*map(normalized, names)} <= _SPLITS:
        training = max(sorted(names), key=lambda name: "train" in name.lower())
        hint = f"name the one to learn from, such as {os.path.join(root, training)}"
        raise Error(f"the folders in {root} are parts of a data set, and not classes", hint=hint)
    if repeated := _spellings_of_one_name(names, _any_case):
        hint = "put their examples in one folder"
        raise Error(f"in {root}, a class is repeated: {' and '.join(repeated)}", hint=hint)
    for name in folder.subfolders(root, selection) if is_whole and folder.claims(root) else ():
        if name not in names and name != UNSURE:
            hint = "add examples, remove the folder, or leave it out with --exclude"
            raise Error(f"the class {name!r} is empty: {root} has no image in it", hint=hint)
    if written:
        note_left_out(len(sources) - len(inside), "outside any class's folder", "not used")
        note_left_out(len(inside) - len(written), f"in {UNSURE}", "not used")
    return written


def _from_file(
    path: Path, root: str, sources: Sequence[Source], selection: Selection, encoding: str | None
) -> dict[Source, str]:
    rows = read_rows(path, _AnyName(), encoding)
    if repeated := _spellings_of_one_name({row.name for row in rows}, _any_case):
        note(f"in {path}, {' and '.join(repeated)} are taken as one class")
    usual = {_any_case(row.name): row.name for row in reversed(rows)}
    if blank := next((row for row in rows if row.number and not row.name), None):
        raise Error(f"line {blank.line} of {path} has no class", hint="fill or remove it")
    # The CSV of a multi-label report may list several classes on a line, or none.
    on_line = Counter(row.line for row in rows)
    by_image = rows_by_image(rows, path, root, sources, selection, "not used")
    classes = {
        source: one_class(own, [usual[_any_case(row.name)] for row in own], path)
        for source, own in by_image.items()
        if all(row.name and on_line[row.line] == 1 for row in own)
    }
    note_left_out(len(by_image) - len(classes), "with several classes or none", "not used")
    return classes


def _spellings_of_one_name(names: Iterable[str], form: Callable[[str], str]) -> list[str]:
    """Return two names, quoted, that have the same `form`, if there are such."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (first := seen.setdefault(form(name), name)) != name:
            return [repr(first), repr(name)]
    return []


def _any_case(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", _any_case(name)) or name


def _natural_order(name: str) -> tuple[bool, int, str]:
    """Classes that are named by numbers come first, and in the numbers' order."""
    is_number = name.isascii() and name.isdecimal()
    return not is_number, int(name) if is_number else 0, name
