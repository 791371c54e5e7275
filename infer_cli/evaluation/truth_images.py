"""Finding the image that each row of a truth file means."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from infer_cli.errors import Error
from infer_cli.evaluation.moved import Parts, old_root
from infer_cli.evaluation.truth_files import TruthRow
from infer_cli.jobs.writers.csv import unescaped
from infer_cli.sources import folder
from infer_cli.sources.file import FileSource, is_present
from infer_cli.sources.kinds import is_local_file, source_named
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.sources.urls import joined, public_name
from infer_cli.support.notes import note
from infer_cli.support.text import plural

Class = TypeVar("Class", int, str)  # An index, or a name.


def rows_by_image(
    rows: Sequence[TruthRow],
    path: Path,
    root: str,
    sources: Sequence[Source],
    selection: Selection,
    fate: str,
) -> dict[Source, list[TruthRow]]:
    """Return each image's rows. `fate` starts the notes about the images that are left out."""
    images, elsewhere = _ImageLookup(root, sources, path, rows), set[int]()
    known: defaultdict[Source, list[TruthRow]] = defaultdict(list)
    for line, of_line in groupby(rows, lambda row: row.line):
        source = images.named_by((same_image := list(of_line))[0])
        if source is None or not selection.takes_file(source.key, source.name):
            elsewhere.add(line)
        else:
            known[source] += same_image
    root = public_name(root)
    if known.keys().isdisjoint(sources) and not any(is_present(source.name) for source in known):
        first = public_name(rows[0].path)
        message = f"none of the images in {path} is under {root}; the first is {first}"
        raise Error(message, hint="write the paths relative to that folder, or to the truth file")
    note_left_out(len(elsewhere), f"in {path} but left out or not under {root}", fate)
    note_left_out(len(set(sources) - set(known)), f"not in {path}", fate)
    return dict(known)


def one_class(
    rows: Sequence[TruthRow], classes: Sequence[Class], path: Path, hint: str | None = None
) -> Class:
    """Return the class of one image's rows, which have to agree."""
    for row, other in zip(rows, classes):
        if other != classes[0]:
            message = (
                f"line {row.line} of {path} gives {public_name(row.path)} a second, different class"
            )
            raise Error(message, hint=hint)
    return classes[0]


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
        is_one_file = is_local_file(root) and not folder.claims(root)
        self._root = os.path.dirname(root) if is_one_file else root
        self._by_name = {source.name: source for source in sources if source.reading != "direct"}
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
        written = (_normalized(PureWindowsPath(self._path_in(row)).parts) for row in rows)
        root_parts = _normalized(Path(public_name(root)).absolute().parts)
        self._old_root = old_root(written, self._by_key, root_parts) or ()

    def named_by(self, row: TruthRow) -> Source | None:
        """Return the row's image, or None if it is outside the root. A missing one fails later."""
        if (path := self._path_in(row)) in self._by_name:
            return self._by_name[path]
        written, inside = PureWindowsPath(path), os.path.join(os.path.abspath(self._root), "")
        places = [
            os.path.abspath(os.path.join(base, spelling))
            for base in (self._root, self._file.parent, "")
            for spelling in dict.fromkeys([path, written.as_posix()])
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

    def _path_in(self, row: TruthRow) -> str:
        """Our own CSV writes odd bytes as `\\xNN`, which on Windows could also be a file's name."""
        if "\\x" not in row.path:
            return public_name(row.path)
        path = unescaped(row.path)
        return path if _normalized(path.split("/")[-1:]) in self._by_ending else row.path

    def _source(self, relative: str) -> Source:
        if not is_local_file(self._root):
            return source_named(joined(self._root, relative), relative)
        return FileSource(os.path.join(self._root, relative), relative.replace(os.sep, "/"))
