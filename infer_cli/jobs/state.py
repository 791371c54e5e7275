"""The state file beside an output: a journal from which the output can always be made again.

It is only ever appended to, one JSON value a line, so any prefix of it is valid once a torn last
line is dropped. docs/formats.md gives the keys.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from infer_cli.jobs.locked_file import LockedFile
from infer_cli.sources.source import Source
from infer_cli.spec.results import Prediction, Result

REVISION = 1
"""Raise this in a release that guesses a recipe or reads labels otherwise than the one before.

A resume can then tell such a change from one that the user made. A state without it has revision 0.
"""

Line = dict[str, Any]


def version_for(settings: Line) -> int:
    """Only a job with a threshold needs version 2. Earlier releases can resume any other."""
    return 2 if "threshold" in settings else 1


def to_line(source: Source, result: Result) -> Line:
    line: Line = {"input": source.key, "stamp": source.version(), "path": result.path}
    if result.error is not None:
        return line | {"error": result.error, "error_kind": result.error_kind}
    return line | {"top": result.top, "unsure": result.unsure}


def to_result(line: Line, path: str, labels: Sequence[str] | None = None) -> Result:
    """`labels`, if given, replace the ones in the line."""
    top = tuple(Prediction(*entry) for entry in line.get("top", ()))
    if labels:
        top = tuple(p._replace(label=labels[p.index]) if p.index < len(labels) else p for p in top)
    return Result(path, top, line.get("error"), line.get("error_kind"), line.get("unsure", False))


def state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.state")


def settings_of_output(output: Path) -> Line | None:
    """Return the settings with which an output was made, if it still has its state."""
    with suppress(OSError, ValueError, KeyError, TypeError), open(state_path(output), "rb") as file:
        return dict(json.loads(file.readline())["settings"])
    return None


def is_unfinished(output: Path) -> bool:
    """Whether the output has a state, and that is of a run that began and did not finish."""
    try:
        with open(state_path(output), "rb") as file:
            return _is_unfinished(file)
    except OSError:
        return False


def _is_unfinished(file: IO[bytes]) -> bool:
    mark = b'\n{"finished": true}\n'
    file.seek(max(0, file.seek(0, os.SEEK_END) - len(mark)))
    return file.read() not in (mark, b"")


class StateFile:
    """The open file, locked against any other writer until it is closed or the process ends."""

    def __init__(self, output: Path) -> None:
        self.path = state_path(output)
        self._locked = LockedFile(self.path, name=output)
        self._bytes_read = 0

    def is_unfinished(self) -> bool:
        return _is_unfinished(self._locked.file)

    def read(self) -> Iterator[Line]:
        """Yield the lines, up to the first that is torn or damaged."""
        self._locked.file.seek(0)
        self._bytes_read = 0
        for data in self._locked.file:
            try:
                line = json.loads(data) if data.endswith(b"\n") else None
            except ValueError:
                line = None
            if not isinstance(line, dict):
                return
            self._bytes_read += len(data)
            yield line

    def was_cut_short(self) -> bool:
        return self._locked.was_cut_short()

    def drop_unread(self) -> None:
        """Cut off what `read` has not yielded: a torn line, or everything if it was not called."""
        self._locked.truncate(self._bytes_read)

    def append(self, *lines: Line) -> None:
        self._locked.append("".join(json.dumps(line) + "\n" for line in lines).encode())

    def close(self) -> None:
        never_started = self._locked.size() == 0
        self._locked.close()  # Windows cannot delete an open file.
        if never_started:
            with suppress(OSError):
                self.path.unlink()
