"""Each image's known class, from the folder that it is in or from a truth file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TypeVar

from infer_cli.errors import Error
from infer_cli.evaluation.moved import Parts, old_root
from infer_cli.evaluation.truth_classes import classes_of
from infer_cli.evaluation.truth_files import TruthRow, read_rows
from infer_cli.sources import folder
from infer_cli.sources.file import FileSource, is_present
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.spec.labels.folder_names import UNSURE
from infer_cli.spec.labels.lookup import ClassLookup
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note
from infer_cli.support.text import plural

Class = TypeVar("Class", int, str)  # An index, or a name.


class Truth(NamedTuple):
    classes: dict[Source, int]
    is_numbered: bool = False
    """Whether every class was written as a number, which may count from another start."""


def from_folders(sources: Sequence[Source], spec: Spec, needed: bool) -> Truth:
    """Take classes from the top folders' names. Unless `needed`, unknown names give no truth."""
    names = {s: s.key.partition("/")[0] for s in sources if "/" in s.key.lstrip("/")}
    outside = len(sources) - len(names)
    if UNSURE not in spec.labels.names:
        names = {source: name for source, name in names.items() if name != UNSURE}
        unsure = len(sources) - outside - len(names)
        note_left_out(unsure, f"in {UNSURE}, where --sort-into puts those without a sure class")
    classes = ClassLookup(spec.labels, spec.output.classes)
    if not needed:
        unknown = {name for name in set(names.values()) if len(classes.matches(name)) != 1}
        if unknown and unknown != set(names.values()):
            note(f"accuracy is not measured, as the folder {min(unknown)!r} names no single class")
        if unknown or not names:
            return Truth({})
    if not names:
        hint = "put them in folders named after their classes, or give --truth or --baseline"
        raise Error("no image has a known class", hint=hint)
    indices = classes.resolve(names.values(), "the folder names")
    note_left_out(outside, "outside any class's folder")
    known = {source: indices[name] for source, name in names.items()}
    return Truth(known, all(map(classes.is_index, indices)))


def from_file(
    path: Path,
    root: str,
    sources: Sequence[Source],
    spec: Spec,
    selection: Selection,
    encoding: str | None,
) -> Truth:
    classes = ClassLookup(spec.labels, spec.output.classes)
    rows = read_rows(path, classes, encoding)
    indices = classes_of(rows, classes, path)
    known = images_of_rows(rows, indices, path, root, sources, selection, "not scored")
    return Truth(known, all(map(classes.is_index, {row.name for row in rows})))


def images_of_rows(
    rows: Sequence[TruthRow],
    classes: Sequence[Class],
    path: Path,
    root: str,
    sources: Sequence[Source],
    selection: Selection,
    fate: str,
) -> dict[Source, Class]:
    """Give each row's image its class. `fate` starts the notes about the images that have none."""
    images, known, elsewhere = _ImageLookup(root, sources, path, rows), dict[Source, Class](), 0
    for row, index in zip(rows, classes):
        source = images.named_by(row)
        if source is None or not selection.takes_file(source.key, source.name):
            elsewhere += 1
        elif known.setdefault(source, index) != index:
            raise Error(f"line {row.line} of {path} gives {row.path} a second, different class")
    if not any(is_present(source.name) for source in known):
        message = f"none of the images in {path} is under {root}; the first is {rows[0].path}"
        raise Error(message, hint="write the paths relative to that folder, or to the truth file")
    note_left_out(elsewhere, f"in {path} but left out or not under {root}", fate)
    note_left_out(len(set(sources) - set(known)), f"not in {path}", fate)
    return known


def note_left_out(count: int, why: str, fate: str = "not scored") -> None:
    if count:
        note(f"{fate}: {plural(count, 'image')} {why}")


def _normalized(parts: Sequence[str]) -> Parts:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)


class _ImageLookup:
    """Finds the image that a row means, even if the row was written on another machine."""

    def __init__(
        self, root: str, sources: Sequence[Source], truth_file: Path, rows: Sequence[TruthRow]
    ) -> None:
        self._root = root if folder.claims(root) else os.path.dirname(root)
        self._file = truth_file
        self._by_path = {os.path.abspath(source.name): source for source in sources}
        self._by_key: defaultdict[Parts, list[Source]] = defaultdict(list)
        self._by_ending: defaultdict[Parts, list[Source]] = defaultdict(list)
        for source in sources:
            parts = _normalized(source.key.split("/"))
            self._by_key[parts].append(source)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(source)
            self._by_ending[os.path.splitext(parts[-1])[:1]].append(source)
        written = (_normalized(PureWindowsPath(row.path).parts) for row in rows)
        root_parts = _normalized(Path(root).absolute().parts)
        self._old_root = old_root(written, self._by_key, root_parts) or ()

    def named_by(self, row: TruthRow) -> Source | None:
        """Return the row's image, or None if it is outside the root. A missing one fails later."""
        written, inside = PureWindowsPath(row.path), os.path.join(os.path.abspath(self._root), "")
        places = [
            os.path.abspath(os.path.join(base, spelling))
            for base in (self._root, self._file.parent, "")
            for spelling in dict.fromkeys([row.path, written.as_posix()])
        ]
        existing = [place for place in places if FileSource(place).can_reopen()]
        for place in existing:
            if place.startswith(inside):
                return self._by_path.get(place) or self._source(place.removeprefix(inside))
        parts = _normalized(written.parts)
        start = len(self._old_root) if parts[: len(self._old_root)] == self._old_root else 0
        matches = self._by_key.get(parts[start:]) or self._by_ending.get(parts)
        if matches and len(matches) > 1:
            either = f"{matches[0].name} or {matches[1].name}"
            hint = "write enough of the path to tell them apart"
            raise Error(f"line {row.line} of {self._file} could mean {either}", hint=hint)
        if existing and not (written.anchor and matches):
            return None
        if matches:
            return matches[0]
        return self._source("/".join(written.parts[start or bool(written.anchor) :]))

    def _source(self, relative: str) -> Source:
        return FileSource(os.path.join(self._root, relative), relative.replace(os.sep, "/"))
