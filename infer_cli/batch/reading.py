"""Getting a source's bytes."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from infer_cli.batch.finding import STDIN, Source
from infer_cli.errors import ImageError

_READ_AHEAD_BYTES = 8 << 20
"""For each batch. Larger files are left for the decoder to read as it goes."""


def read_ahead(sources: Sequence[Source]) -> list[bytes | None]:
    """Read those of a batch's files that are small, regular and give no trouble."""
    contents: list[bytes | None] = []
    room = _READ_AHEAD_BYTES
    for source in sources:
        data = None
        try:
            found = os.stat(source.path) if source.path != STDIN else None
            if found and stat.S_ISREG(found.st_mode) and found.st_size <= room:
                with open(source.path, "rb", buffering=0) as file:
                    data = file.readall()
                room -= len(data)
        except (OSError, ValueError):
            pass
        contents.append(data)
    return contents


@contextmanager
def opened(source: Source, max_bytes: int) -> Iterator[bytes | IO[bytes]]:
    """The file itself, or for a pipe its contents, as far as one byte past the limit."""
    if source.error:
        raise source.error
    try:
        if source.path == STDIN:
            yield _drained(sys.stdin.buffer, max_bytes)
            return
        with open(source.path, "rb") as file:
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            yield file if regular else _drained(file, max_bytes)
    except FileNotFoundError:
        what = "a broken link" if os.path.islink(source.path) else "no such file"
        raise ImageError(what, "not_found") from None
    except OSError as error:
        raise ImageError(f"cannot read the file: {error.strerror}", "unreadable") from None
    except ValueError as error:
        if "\0" not in source.path:
            raise
        raise ImageError("no such file", "not_found") from error


def _drained(file: IO[bytes], max_bytes: int) -> bytes:
    parts, total = [], 0
    while total <= max_bytes and (part := file.read(1 << 20)):
        parts.append(part)
        total += len(part)
    return b"".join(parts)
