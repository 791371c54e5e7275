"""What earlier runs have done, indexed on disk so that memory stays flat."""

import filecmp
import heapq
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from infer_cli.errors import Error, ImageError
from infer_cli.jobs import state
from infer_cli.jobs.state import Line, StateFile
from infer_cli.sources.finder import Source, Sources
from infer_cli.spec.results import Result
from infer_cli.support.text import as_bytes, shared_ending

CRASHED = "crashed"
_SAMPLE = 20


class Earlier:
    def __init__(self, file: StateFile) -> None:
        self.settings: dict[str, Any] = {}
        self.last_run: Line = {}
        """The line that began the latest run."""
        self.died = False
        """Whether that run ended without a word: killed, or crashed."""
        self.reused = 0
        self._runs = 0
        self._move: tuple[bytes, bytes] | None = None
        self._index = sqlite3.connect("")  # A private temporary file.
        self._index.executescript("""
            create table done (input blob primary key, path blob unique, looks, run, line, renamed);
            create index by_looks on done (looks);
            create index to_journal on done (renamed) where renamed;
            create table seen (input blob, path blob);
        """)
        try:
            for line in file.read():
                self._take(line, file)
        except (KeyError, TypeError, AttributeError):
            raise Error(f"{file.path} is damaged", hint="start again with --overwrite") from None

    def _take(self, line: Line, file: StateFile) -> None:
        if not self.settings:
            if (version := line["format_version"]) != state.FORMAT_VERSION:
                raise Error(
                    f"{file.path} has format {version}, which is newer than this release",
                    hint="upgrade infer-cli",
                )
            self.settings = dict(line["settings"])
        elif "input" in line:
            self.add(line)
        elif "started" in line:
            self._runs += 1
            self.last_run, self.died = line, True
        else:
            self.died = False

    def add(self, line: Line) -> None:
        if "was" in line:
            self._index.execute("delete from done where path = ?", (as_bytes(line["was"]),))
        self._put(line, self._runs, renamed=False)

    def _put(self, line: Line, run: int, renamed: bool) -> None:
        names = as_bytes(line["input"]), as_bytes(line["path"])
        row = (*names, _looks(line["path"], line["stamp"]), run, json.dumps(line), renamed)
        self._index.execute("replace into done values (?, ?, ?, ?, ?, ?)", row)

    def pending(self, sources: Sources) -> Sources:
        """Note the order of all the sources, and pass on those that are new, changed or failed."""
        for number, source in enumerate(sources):
            if source is None:
                yield None
                continue
            if number == 0 and not source.listed:
                self._refuse_other_inputs(source)
            line = self._line_for(source)
            self._index.execute("insert into seen values (?, ?)", _names(source))
            unchanged = line and source.stamp and line["stamp"] == list(source.stamp)
            gone = not source.stamp and not source.error and not os.path.exists(source.path)
            if line and "top" in line and (unchanged or (gone and line["stamp"])):
                self.reused += 1
            elif line and unchanged and line["error_kind"] == CRASHED:
                yield source._replace(error=ImageError(line["error"], CRASHED))
            else:
                yield source

    def _refuse_other_inputs(self, first: Source) -> None:
        """A second camera card has the first one's names. That shows while the first is there."""
        root, alike = os.path.abspath(first.path).removesuffix(first.relative), []
        for relative, path in self._index.execute(f"select input, path from done limit {_SAMPLE}"):
            with suppress(OSError, ValueError):
                other = os.path.join(os.fsencode(root), relative)
                alike.append(os.path.samefile(path, other) or filecmp.cmp(path, other, False))
        if alike and not any(alike):
            raise Error(
                f"the output was begun on other images than those of the same names in {root}",
                hint="name both folders to add these, or write to another file",
            )

    def _line_for(self, source: Source) -> Line | None:
        """Find a source's line by its path, or else by its relative path, and give it both."""
        # Moving the inputs changes the first, and naming one more folder changes the second.
        relative, path = _names(source)
        row = self._row("path", path) or self._row("input", relative)
        if not row and source.listed and os.path.isabs(path):
            row = self._row_before_moving(source, path)
        if not row:
            return None
        line: Line = json.loads(row[3]) | {"input": source.relative, "path": source.path}
        line.pop("was", None)
        if row[:2] != (relative, path):
            self._index.execute("delete from done where path = ?", (row[1],))
            self._put(line | {"was": row[1].decode(errors="surrogateescape")}, row[2], renamed=True)
        return line

    def _row(self, column: str, value: bytes) -> Any:
        query = f"select input, path, run, line from done where {column} = ?"
        return self._index.execute(query, (value,)).fetchone()

    def _row_before_moving(self, source: Source, path: bytes) -> Any:
        """A listed file that has vanished from elsewhere shows where all the others came from."""
        if self._move and path.startswith(self._move[1]):
            return self._row("path", self._move[0] + path.removeprefix(self._move[1]))
        query = "select path from done where looks = ?"
        rows = self._index.execute(query, (_looks(source.path, source.stamp),)).fetchall()
        gone = [old for (old,) in rows if source.stamp and not os.path.lexists(old)]
        shared = {old: shared_ending(old, path) for old in gone}
        if (old := max(shared, key=shared.__getitem__, default=None)) is None:
            return None
        self._move = old[: -shared[old]], path[: -shared[old]]
        return self._row("path", old)

    def take_renamed(self) -> Iterator[Line]:
        """The lines whose input has been found under another name since the last call."""
        for (data,) in self._index.execute("select line from done where renamed"):
            yield json.loads(data)
        self._index.execute("update done set renamed = false where renamed")

    def survived_last_run(self, source: Source) -> bool:
        query = "select 1 from done where input = ? and run = ?"
        return bool(self._index.execute(query, (as_bytes(source.relative), self._runs)).fetchone())

    def so_far(self) -> Iterator[Result]:
        """One result for each input that any run has done."""
        for (data,) in self._index.execute("select line from done order by input"):
            line = json.loads(data)
            yield state.to_result(line, line["path"])

    def in_order(self) -> Iterator[tuple[Source, Result]]:
        """One result for each source that was seen, and among them those whose files are gone."""
        present = self._index.execute(
            "select input, seen.path, line from seen join done using (input) order by seen.rowid"
        )
        gone = self._index.execute(
            "select input, path, line from done where input not in (select input from seen)"
            " order by input"
        )
        files = (row for row in gone if not row[0].endswith(b"/"))  # Folders get another try.
        for relative, path, line in heapq.merge(present, files, key=lambda row: bytes(row[0])):
            source = Source(*(name.decode(errors="surrogateescape") for name in (path, relative)))
            yield source, state.to_result(json.loads(line), source.path)


def _names(source: Source) -> tuple[bytes, bytes]:
    return as_bytes(source.relative), as_bytes(source.path)


def _looks(path: str, stamp: Sequence[int] | None) -> bytes:
    return as_bytes(f"{os.path.basename(path)} {list(stamp or ())}")
