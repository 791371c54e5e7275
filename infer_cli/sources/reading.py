"""Getting a source's bytes."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from infer_cli.errors import ImageError
from infer_cli.sources.finder import STDIN, Source

if TYPE_CHECKING:
    from infer_cli.spec.spec import Spec
    from infer_cli.support.arrays import Array

_READ_AHEAD_BYTES = 8 << 20
"""For each batch. Larger files are left for the decoder to read as it goes."""
_READ_AHEAD_BYTES_EACH = 256 << 10


def read_ahead(sources: Sequence[Source]) -> list[bytes | None]:
    """Read those of a batch's files that are small, regular and give no trouble."""
    contents: list[bytes | None] = []
    room = max(_READ_AHEAD_BYTES, _READ_AHEAD_BYTES_EACH * len(sources))
    for source in sources:
        stamp = None if source.error else source.stamp or stamp_of(source.path)
        data = _read(source.path, stamp[0]) if stamp and stamp[0] <= room else None
        room -= len(data or b"")
        contents.append(data)
    return contents


def stamp_of(path: str) -> tuple[int, int] | None:
    """A regular file's size and time."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    regular = stat.S_ISREG(found.st_mode) and path != STDIN
    return (found.st_size, found.st_mtime_ns) if regular else None


def _read(path: str, size: int) -> bytes | None:
    # Three system calls where open() makes seven, and each one hands the GIL to another thread.
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) == size else None


def tensor_of_file(spec: "Spec", source: Source) -> "Array | ImageError":
    """For work that will read the source again, which rules out a pipe."""
    path = source.path
    if not source.error and (path == STDIN or (os.path.exists(path) and not stamp_of(path))):
        return ImageError("it is not a file that can be read twice", "unreadable")
    return tensor(spec, source, None)


def tensor(
    spec: "Spec", source: Source, data: bytes | None, lap: Callable[[str], object] = str
) -> "Array | ImageError":
    """A source as one sample for the model, from `data` if it has been read ahead."""
    try:
        if data is not None:
            return spec.tensor(data, lap)
        with opened(source, spec.recipe.decode.max_bytes) as file:
            return spec.tensor(file, lap)
    except ImageError as error:
        return ImageError(str(error), error.kind)  # Without the frames, and their pixels.
    except MemoryError:
        return ImageError("not enough memory for this picture", "too_large")


def whole(source: Source, data: bytes | None, max_bytes: int) -> bytes:
    """All of a source's bytes, which may have been read ahead already."""
    if data is None:
        with opened(source, max_bytes) as file:
            if not isinstance(file, bytes) and os.fstat(file.fileno()).st_size > max_bytes:
                from infer_cli.preprocess.sniff import over_the_limit

                raise over_the_limit(max_bytes)
            data = file if isinstance(file, bytes) else _drained(file, max_bytes)
    return data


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
