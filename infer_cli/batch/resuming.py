"""What earlier runs have done, indexed on disk so that memory stays flat."""

import heapq
import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from infer_cli.batch import state
from infer_cli.batch.finding import Source, Sources
from infer_cli.batch.records import Result
from infer_cli.batch.state import Line, StateFile
from infer_cli.errors import Error, ImageError
from infer_cli.text import as_bytes

CRASHED = "crashed"


class Earlier:
    def __init__(self, file: StateFile) -> None:
        self.settings: dict[str, Any] = {}
        self.last_run: Line = {}
        """The line that began the latest run."""
        self.died = False
        """Whether that run ended without a word: killed, or crashed."""
        self.reused = 0
        self._runs = 0
        self._index = sqlite3.connect("")  # A private temporary file.
        self._index.executescript("""
            create table done (input blob primary key, path blob unique, run, line, renamed);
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
        row = (as_bytes(line["input"]), as_bytes(line["path"]), self._runs, json.dumps(line))
        self._index.execute("replace into done values (?, ?, ?, ?, false)", row)

    def pending(self, sources: Sources) -> Sources:
        """Note the order of all the sources, and pass on those that are new, changed or failed."""
        for source in sources:
            if source is None:
                yield None
                continue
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

    def _line_for(self, source: Source) -> Line | None:
        """Find a source's line by its path, or else by its relative path, and give it both."""
        # Moving the inputs changes the first, and naming one more folder changes the second.
        relative, path = _names(source)
        query = (
            "select input, path, run, line from done where path = ? or input = ? order by path != ?"
        )
        if not (row := self._index.execute(query, (path, relative, path)).fetchone()):
            return None
        line: Line = json.loads(row[3]) | {"input": source.relative, "path": source.path}
        if row[:2] != (relative, path):
            renamed = (relative, path, row[2], json.dumps(line))
            self._index.execute("replace into done values (?, ?, ?, ?, true)", renamed)
        return line

    def renamed(self) -> Iterator[Line]:
        """The lines whose input was found under another name, and has not been done again."""
        return (
            json.loads(row[0]) for row in self._index.execute("select line from done where renamed")
        )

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
