"""What earlier runs of a job have done, indexed on disk so that memory stays flat."""

import heapq
import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from infer_cli.errors import Error, ImageError
from infer_cli.jobs import state
from infer_cli.jobs.state import Line, StateFile
from infer_cli.sources.fetched import FetchedSource
from infer_cli.sources.file import is_present
from infer_cli.sources.kinds import is_local_file, source_named
from infer_cli.sources.source import FailedSource, Source, Sources
from infer_cli.sources.urls import is_url
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.scratch_database import ScratchDatabase
from infer_cli.support.text import as_bytes, shared_ending

_FILES_COMPARED, _BYTES_COMPARED = 20, 64 << 20


@dataclass(eq=False)
class Entry:
    """What the state file says of one input."""

    key: str
    result: Result
    line: Line
    run: int  # Which run wrote the line, from 1.
    is_present: bool = False  # Whether this run has come across it.
    pickled: bytes | None = None  # Its source, if that is more than a file's name.

    @cached_property
    def source(self) -> Source:
        if self.pickled:
            return pickle.loads(self.pickled)  # type: ignore[no-any-return]
        return source_named(self.result.path, self.key)

    @property
    def with_runners_up(self) -> Result:
        more = (Prediction(*entry) for entry in self.line.get("runners_up", ()))
        return replace(self.result, top=(*self.result.top, *more))


class PreviousRun:
    """The table `done` has the last line of the state file for each input. `seen` has the sources
    that this run has come across, in order.
    """

    def __init__(self, file: StateFile) -> None:
        self.settings: dict[str, Any] = {}
        self.revision = state.REVISION
        """That of the release which began the job."""
        self.labels: Sequence[str] | None = None
        """If set, these name the classes of all results, in place of the recorded labels."""
        self.window = 0  # The most inputs that the last run had under way at once.
        self.died = False
        """Whether the last run was killed or crashed, and so wrote no closing line."""
        self.reused = 0
        """How many sources have been skipped so far, because their results still hold."""
        self._runs, self._folder = 0, file.path.parent
        self._move: tuple[bytes, bytes] | None = None
        """The old and the new start of the paths, once a listed file is found to have moved."""
        self._old_names: dict[str, str] = {}  # Of the pending sources that seem to be renamed.
        self._index = ScratchDatabase(
            "create table done"
            " (input blob primary key, path blob unique, fingerprint, stamp, run, line, renamed)",
            "create index by_fingerprint on done (fingerprint)",
            "create index by_stamp on done (stamp)",
            "create index to_journal on done (renamed) where renamed",
            "create table seen (input blob, path blob, source)",
        )
        try:
            for line in file.read():
                self._replay(line, file)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise Error(f"{file.path} is damaged", hint="start again with --overwrite") from None

    def _replay(self, line: Line, file: StateFile) -> None:
        if not self.settings:
            if (version := line["format_version"]) != state.version_for(line.get("settings", {})):
                message = f"{file.path} has format {version}, which is newer than this release"
                raise Error(message, hint="upgrade infer-cli")
            self.settings, self.revision = dict(line["settings"]), int(line.get("revision", 0))
        elif "input" in line:
            self.add(line)
        elif "started" in line:
            self._runs += 1
            self.window, self.died = line["window"], True
            self.settings["min_score"] = line.get("min_score", self.settings.get("min_score"))
        else:
            self.died = False

    def add(self, line: Line) -> None:
        if "was" in line:
            self._index.execute("delete from done where path = ?", (as_bytes(line["was"]),))
        self._put(line, self._runs, renamed=False)

    def _put(self, line: Line, run: int, renamed: bool) -> None:
        names = as_bytes(line["input"]), as_bytes(line["path"])
        stamps = _fingerprint(line["path"], line["stamp"]), json.dumps(line["stamp"])
        row = (*names, *stamps, run, json.dumps(line), renamed)
        self._index.execute("replace into done values (?, ?, ?, ?, ?, ?, ?)", row)

    def pending(self, sources: Sources, is_inbox: bool) -> Iterator[Source | None]:
        """Record the order of all the sources, and yield those that are new, changed or failed.

        In an inbox, one that would only fail as before is not tried again.
        """
        for number, source in enumerate(sources):
            if source is None:
                yield None
                continue
            if number == 0 and not source.from_list:
                self._refuse_other_inputs(source)
            line = self._line_for(source)
            pickled = pickle.dumps(source) if isinstance(source, FetchedSource) else None
            self._index.execute("insert into seen values (?, ?, ?)", (*_names(source), pickled))
            version = source.version()
            is_unchanged = bool(line and version and line["stamp"] == list(version))
            if line and _still_holds(line, source, is_inbox):
                self.reused += 1
            elif line and is_unchanged and line["error_kind"] == "crashed":
                yield FailedSource(source, ImageError(line["error"], "crashed"))
            else:
                if line and "moved_to" in line:
                    self._keep_under_new_name(line)
                if is_inbox and version:
                    self._find_old_name(source)
                yield source

    def _keep_under_new_name(self, line: Line) -> None:
        """Another image has the name of one that was moved away, as a camera's names repeat."""
        path = os.path.normpath(self._folder / line["moved_to"])
        self._index.execute("delete from done where path = ?", (as_bytes(line["path"]),))
        self._put(line | {"input": path, "path": path, "was": line["path"]}, 0, renamed=True)

    def with_old_name(self, line: Line) -> Line:
        """Have a renamed file's new line replace the one under its old name."""
        old = self._old_names.pop(line["path"], None)
        return line if old is None else line | {"was": old}

    def _find_old_name(self, source: Source) -> None:
        """That is the name of a file of the same size and time, which is no longer there.

        Another file may share those, so the source is classified all the same.
        """
        query = f"select path from done where stamp = ? limit {_FILES_COMPARED}"
        for (path,) in list(self._index.rows(query, (json.dumps(source.version()),))):
            old = path.decode(errors="surrogateescape")
            if old != source.name and not source_named(old).exists():
                self._old_names[source.name] = old
                self._index.execute("update done set stamp = null where path = ?", (path,))
                return

    def _refuse_other_inputs(self, first: Source) -> None:
        """Refuse other images of the same keys, such as a second camera card's.

        That can be noticed only while the first run's files are still there to compare with.
        """
        if not _in_full(first.name).endswith(first.key) or not first.can_reopen():
            return
        root, alike = _in_full(first.name).removesuffix(first.key), []
        query = f"select input, path from done limit {_FILES_COMPARED}"
        for key, name in self._index.rows(query):
            try:
                alike.append(_are_alike(os.fsdecode(name), os.path.join(root, os.fsdecode(key))))
            except (OSError, ValueError, Error) as error:
                if isinstance(error, ImageError) and error.kind == "unreadable":
                    break  # A server that is down would be waited for once for each image.
        if alike and not any(alike):
            message = f"the output was begun on other images than those of the same names in {root}"
            raise Error(message, hint="name both folders to add these, or write to another file")

    def _line_for(self, source: Source) -> Line | None:
        """Find a source's line by its name or else its key, and bring both up to date in it."""
        # Moving the inputs changes the first, and naming one more folder changes the second.
        key, path = _names(source)
        row = self._row("path", path) or self._row("input", key)
        if not row and source.from_list and os.path.isabs(path):
            row = self._row_before_moving(source, path)
        if not row:
            return None
        line: Line = json.loads(row[3]) | {"input": source.key, "path": source.name}
        line.pop("was", None)
        if row[:2] != (key, path):
            self._index.execute("delete from done where path = ?", (row[1],))
            self._put(line | {"was": row[1].decode(errors="surrogateescape")}, row[2], renamed=True)
        return line

    def _row(self, column: str, value: bytes) -> Any:
        query = f"select input, path, run, line from done where {column} = ?"
        return self._index.execute(query, (value,))

    def _row_before_moving(self, source: Source, path: bytes) -> Any:
        """Find a listed file's row under the path that it had before the inputs were moved.

        That is the row of a vanished file with the same fingerprint. The first such match shows
        how all the other paths have changed.
        """
        if self._move and path.startswith(self._move[1]):
            return self._row("path", self._move[0] + path.removeprefix(self._move[1]))
        query = "select path from done where fingerprint = ?"
        rows = self._index.rows(query, (_fingerprint(source.name, source.version()),))
        gone = [old for (old,) in rows if source.version() and not is_present(os.fsdecode(old))]
        shared = {old: shared_ending(old, path) for old in gone}
        if (old := max(shared, key=shared.__getitem__, default=None)) is None:
            return None
        self._move = old[: -shared[old]], path[: -shared[old]]
        return self._row("path", old)

    def take_renamed(self) -> Iterator[Line]:
        """Yield the lines whose input has been found under another name since the last call."""
        for (data,) in self._index.rows("select line from done where renamed"):
            yield json.loads(data)
        self._index.execute("update done set renamed = false where renamed")

    def done_in_last_run(self, source: Source) -> bool:
        query = "select 1 from done where input = ? and run = ?"
        return bool(self._index.execute(query, (as_bytes(source.key), self._runs)))

    def results_so_far(self) -> Iterator[Result]:
        """Yield a result for each input that any run has done."""
        return (entry.result for entry in self.entries_starting(""))

    def entries_starting(self, start: str) -> Iterator[Entry]:
        """Yield the entries whose keys start so, in the order of the keys."""
        query = "select input, path, line, run from done where input >= ? order by input"
        for row in self._index.rows(query, (prefix := as_bytes(start),)):
            if not row[0].startswith(prefix):
                return
            yield self._entry(*row)

    def entries(self) -> Iterator[Entry]:
        """Yield an entry for each source in order, merged with those whose files are gone."""
        present = self._index.rows(
            "select input, seen.path, line, run, true, source from seen join done using (input)"
            " order by seen.rowid"
        )
        gone = self._index.rows(
            "select input, path, line, run from done where input not in (select input from seen)"
            " order by input"
        )
        files = (row for row in gone if not row[0].endswith(b"/"))  # Folders get another try.
        for row in heapq.merge(present, files, key=lambda row: bytes(row[0])):
            yield self._entry(*row)

    def _entry(self, key: bytes, path: bytes, data: str, *rest: Any) -> Entry:
        """Whether a result is unsure follows the latest `--min-score`: `--inbox` can change it."""
        line, min_score = json.loads(data), self.settings.get("min_score")
        result = state.to_result(line, path.decode(errors="surrogateescape"), self.labels)
        unsure = result.score is not None and min_score is not None and result.score < min_score
        if unsure != result.unsure:
            result = replace(result, unsure=unsure)
        return Entry(key.decode(errors="surrogateescape"), result, line, *rest)


def _still_holds(line: Line, source: Source, is_inbox: bool) -> bool:
    """Whether a source can be skipped, and its line kept."""
    version = source.version()
    is_as_before = line["stamp"] == (version and list(version))
    if "error" in line:
        return is_inbox and is_as_before and _fails_as_before(source, line)
    if version:
        return bool(is_as_before)
    # A good record outlasts its file, a server that is down, and a signature that has expired.
    return bool(line["stamp"]) and (source.reading == "remote" or not source.exists())


def _in_full(name: str) -> str:
    return name if is_url(name) else os.path.abspath(name)


def _are_alike(old: str, new: str) -> bool:
    """Whether two names stand for the same content. Raise if either cannot be read."""
    if is_local_file(old) and is_local_file(new):
        return source_named(new).equals_file(old)
    if _in_full(old) == new:
        return True
    return source_named(old).content(_BYTES_COMPARED) == source_named(new).content(_BYTES_COMPARED)


def _fails_as_before(source: Source, line: Line) -> bool:
    """Whether a source that has not changed would get the same error again."""
    if isinstance(source, FailedSource):
        return bool(str(source.error) == line["error"])
    if line["error_kind"] not in ("unreadable", "not_found"):
        return True
    try:  # Permissions and servers are mended without a change to the file.
        with source.open(sys.maxsize):
            return False
    except ImageError as error:
        return bool(error.kind == line["error_kind"])


def _names(source: Source) -> tuple[bytes, bytes]:
    return as_bytes(source.key), as_bytes(source.name)


def _fingerprint(path: str, stamp: Sequence[int] | None) -> bytes:
    """Identify a file by what a move leaves alone: its base name, size and time."""
    return as_bytes(f"{os.path.basename(path)} {list(stamp or ())}")
