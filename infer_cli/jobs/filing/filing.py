"""`Filing`: tagging and sorting each image that a job has classified.

An image's line in the state file says what has been done with it, so that is done only once. An
image or keyword that the user has since moved or deleted does not come back.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from infer_cli.errors import Error
from infer_cli.jobs.filing import photographs
from infer_cli.jobs.filing.sorting import Sorter
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.state import Line
from infer_cli.runners.runner import FinishedBatch, SpecInfo
from infer_cli.sources import originals
from infer_cli.sources.file import FileSource
from infer_cli.sources.kinds import is_local_file
from infer_cli.sources.originals import Original
from infer_cli.sources.source import Source
from infer_cli.sources.urls import public_name
from infer_cli.spec.results import Result
from infer_cli.support.notes import note

if TYPE_CHECKING:
    from infer_cli.jobs.previous_run import Entry, PreviousRun

T = TypeVar("T")


def require_own_file(options: JobOptions, name: str) -> None:
    """Refuse an input that cannot be moved, linked to or given a sidecar, if that is asked for."""
    if options.needs_own_files and (name == "-" or not is_local_file(name)):
        option = "--xmp" if options.xmp else f"--sort-mode {options.sort_mode}"
        hint = "leave out --xmp" if options.xmp else "use --sort-mode copy"
        message = f"{option} needs loose image files, and {public_name(name)} has none"
        raise Error(message, hint=hint)


class Filing:
    """With `pairs_raw`, a RAW file goes where its JPEG does."""

    def __init__(
        self, options: JobOptions, info: SpecInfo, previous: "PreviousRun | None", pairs_raw: bool
    ) -> None:
        self._options, self._info, self._previous = options, info, previous
        self._sorter, self._moves = None, options.sort_mode == "move"
        if options.sort_into:
            self._sorter = Sorter(options.sort_into, options.sort_mode or "copy", info)
            self._folder = self._from_output(options.sort_into)
            if previous and previous.died:
                self._sorter.remove_unfinished_copies()
        self.pairs_raw = pairs_raw and bool(self._sorter)
        self._sorted_alone: dict[str, tuple[str, Result]] = {}  # By stem, for a partner to come.
        self._to_remove: list[list[Original]] = []
        self.failed_sidecars = 0

    def file(self, batch: FinishedBatch) -> list[Line]:
        """Tag and sort a batch. Return for each image what its line in the state has to say."""
        marks = defaultdict[Source, Line](dict)
        for source, result in batch:
            if not isinstance(source, FileSource) and source.can_reopen():
                require_own_file(self._options, source.name)  # A list on stdin may name anything.
            marks[source] |= self._tag(source, result)
        for group in self._photographs(batch, lambda pair: pair[0].key) if self._sorter else ():
            for source, mark in self._sort(group).items():
                marks[source] |= mark
        return [marks[source] for source, _ in batch]

    def remove_moved(self) -> None:
        """Call this once the records of the images that were moved are safely written."""
        while self._to_remove:
            if staying := originals.remove(self._to_remove.pop(0)):
                note(
                    f"{staying[0]} changed while it was being moved, so it also stays where it was"
                )

    def file_earlier(self) -> Iterator[Line]:
        """Do what earlier runs left undone, and yield a new line for each image concerned."""
        if not (previous := self._previous):
            return
        sorted_already: set[int] = set()
        if self._sorter and previous.revision == 0 and not self._moves:
            from infer_cli.jobs.filing import earlier

            sorted_already = earlier.runs_that_sorted(previous, self._sorter, self._folder)
        entries = (entry for entry in previous.entries() if self._has_work_left(entry))
        for group in self._photographs(entries, lambda entry: entry.key):
            marks = self._file_again(group, sorted_already)
            yield from (
                _marked(entry.line, marks[entry.source]) for entry in group if marks[entry.source]
            )
            self.remove_moved()

    def moved(self, line: Line) -> Source | None:
        """Return an image at its new place, if its line says that it was moved."""
        start = self._options.output.parent if self._options.output else ""
        return FileSource(os.path.join(start, line["moved_to"])) if "moved_to" in line else None

    def _photographs(self, items: Iterable[T], key_of: Callable[[T], str]) -> Iterable[list[T]]:
        if self.pairs_raw:
            return photographs.photographs(items, key_of)
        return ([item] for item in items)

    def _file_again(
        self, photograph: list["Entry"], sorted_already: set[int]
    ) -> dict[Source, Line]:
        """`sorted_already` are the runs that sorted their images without saying so."""
        marks = defaultdict[Source, Line](dict)
        for entry in filter(self._is_untagged, photograph):
            marks[entry.source] |= self._tag(entry.source, entry.result)
        unsorted = [entry for entry in photograph if self._is_unsorted(entry)]
        if unsorted and unsorted[0].run in sorted_already:
            marks[unsorted[0].source] |= {"sorted": [self._folder]}
        elif unsorted:
            pairs = [(entry.source, entry.result) for entry in unsorted]
            for source, mark in self._sort(pairs, trust_version=True).items():
                marks[source] |= mark
        return marks

    def _has_work_left(self, entry: "Entry") -> bool:
        return not entry.result.error and (self._is_untagged(entry) or self._is_unsorted(entry))

    def _is_untagged(self, entry: "Entry") -> bool:
        """One that was unsure got no keyword, and may be sure under a new `--min-score`."""
        mark = entry.line.get("xmp")
        return self._options.xmp and (not mark or (mark == "unsure" and not entry.result.unsure))

    def _is_unsorted(self, entry: "Entry") -> bool:
        """An original that is still there has yet to be moved, whatever its line says."""
        if self._moves:
            return entry.is_present
        return bool(self._sorter) and self._folder not in entry.line.get("sorted", ())

    def _tag(self, source: Source, result: Result) -> Line:
        if not (self._options.xmp and result.top and isinstance(source, FileSource)):
            return {}
        from infer_cli.jobs.filing.xmp import write_keywords

        top = () if result.unsure else result.top if self._info.is_multi_label else result.top[:1]
        try:
            if source.can_reopen():
                write_keywords(source.path, [p.label for p in top])
                return {"xmp": "unsure" if result.unsure else True}
        except Error as error:
            self.failed_sidecars += 1
            note(f"{source.name} gets no keyword: {error}")
        return {}

    def _sort(
        self, photograph: Sequence[tuple[Source, Result]], trust_version: bool = False
    ) -> dict[Source, Line]:
        assert self._sorter
        files = [s for s, _ in photograph if s.can_reopen() and not s.is_failed_listing]
        if not files or not (result := next((r for _, r in photograph if r.top), None)):
            return {}
        if self.pairs_raw and len(photograph) == 1:
            result = self._partners_result(files[0].key, result)
        placed = self._sorter.place(files, result, trust_version)
        self._to_remove += [placed.originals] if placed.originals else []
        return {
            source: {"sorted": [self._folder]}
            | ({"moved_to": self._from_output(target)} if self._moves else {})
            for source, target in zip(files, placed.targets)
        }

    def _partners_result(self, key: str, own: Result) -> Result:
        """Of a pair that does not come together, the one that is sorted first decides."""
        stem = photographs.stem_of(key)
        known = [self._sorted_alone.setdefault(stem, (key, own))]
        for entry in self._previous.entries_starting(f"{stem}.") if self._previous else ():
            if entry.result.top and self._folder in entry.line.get("sorted", ()):
                known.append((entry.key, entry.result))
        return next((result for other, result in known if photographs.are_a_pair(key, other)), own)

    def _from_output(self, path: Path) -> str:
        """Name a place by the way to it from the output, which stays the same if both are moved."""
        start = self._options.output.parent if self._options.output else Path()
        with suppress(ValueError):  # Windows has no way from one drive to another.
            return os.path.relpath(path.resolve(), start.resolve())
        return str(path.resolve())


def _marked(line: Line, mark: Line) -> Line:
    """Add a mark to an earlier line, which keeps the folders that it was sorted into before."""
    folders = [*dict.fromkeys([*line.get("sorted", ()), *mark.get("sorted", ())])]
    kept = {key: value for key, value in line.items() if key != "was"}
    return kept | mark | ({"sorted": folders} if folders else {})
