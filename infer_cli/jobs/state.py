"""The state file beside an output: a journal from which the output can always be made again.

It is only ever appended to, one JSON value a line, so any prefix of it is valid once a torn last
line is dropped. docs/formats.md gives the keys.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from infer_cli.errors import Error
from infer_cli.sources.source import Source
from infer_cli.spec.results import Prediction, Result
from infer_cli.support import files

FORMAT_VERSION = 1

Line = dict[str, Any]


def to_line(source: Source, result: Result) -> Line:
    line: Line = {"input": source.key, "stamp": source.version(), "path": result.path}
    if result.error is None:
        return line | {"top": result.top, "unsure": result.unsure}
    return line | {"error": result.error, "error_kind": result.error_kind}


def to_result(line: Line, path: str) -> Result:
    top = tuple(Prediction(*entry) for entry in line.get("top", ()))
    return Result(path, top, line.get("error"), line.get("error_kind"), line.get("unsure", False))


def state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.state")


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
        self._bytes_read = 0
        try:
            self._file = open(self.path, "a+b")  # noqa: SIM115
        except OSError as error:
            raise files.cannot_write(output, error) from error
        try:
            _lock(self._file.fileno())
        except (BlockingIOError, PermissionError):
            self._file.close()
            hint = "wait for it, or stop it"
            raise Error(f"another run is writing {output}", hint=hint) from None
        except OSError:  # Some network file systems have no locks.
            pass

    def is_unfinished(self) -> bool:
        return _is_unfinished(self._file)

    def read(self) -> Iterator[Line]:
        """Yield the lines, up to the first that is torn or damaged."""
        self._file.seek(0)
        self._bytes_read = 0
        for data in self._file:
            try:
                line = json.loads(data) if data.endswith(b"\n") else None
            except ValueError:
                line = None
            if not isinstance(line, dict):
                return
            self._bytes_read += len(data)
            yield line

    def drop_unread(self) -> None:
        """Cut off what `read` has not yielded: a torn line, or everything if it was not called."""
        self._file.truncate(self._bytes_read)

    def append(self, *lines: Line) -> None:
        data = "".join(json.dumps(line) + "\n" for line in lines).encode()
        files.write_whole(self._file.fileno(), data, self.path)

    def close(self) -> None:
        if os.fstat(self._file.fileno()).st_size == 0:  # The run never started.
            self.path.unlink(missing_ok=True)
        self._file.close()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(descriptor, 0, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A child does not inherit this.
