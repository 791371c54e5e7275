"""Writing files so that a failure neither loses the old content nor leaves half of the new."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from infer_cli.errors import Error
from infer_cli.support.text import UNSAFE

STDOUT = 1

_FORBIDDEN = rf'[{UNSAFE}/\\:*?"<>|]'
_LONGEST_NAME_BYTES = 120


def cannot_write(name: object, error: OSError) -> Error:
    hint = "create its folder first" if isinstance(error, FileNotFoundError) else None
    return Error(f"cannot write {name}: {error.strerror}", hint=hint)


def shortened(name: str, most_bytes: int) -> str:
    """Cut a file's name, between two characters."""
    return name.encode(errors="replace")[:most_bytes].decode(errors="ignore")


def safe_name(name: str) -> str:
    """Make a name short and plain enough for any file system."""
    return shortened(re.sub(_FORBIDDEN, "_", name), _LONGEST_NAME_BYTES)


def is_special(path: Path) -> bool:
    """Whether a path must be written in place: a device, a pipe, or a name such as /dev/stdout."""
    return (path.exists() and not path.is_file()) or _own_descriptor(path) is not None


def _own_descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that the path names, if it names one."""
    if str(path.parent) in ("/dev/fd", "/proc/self/fd") and path.name.isdecimal():
        return int(path.name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def open_special(path: Path) -> int:
    own = _own_descriptor(path)
    return os.open(path, os.O_WRONLY | os.O_APPEND) if own is None else os.dup(own)


@contextmanager
def replacing(path: Path, only_writer: bool = False) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of `path` only once it is complete.

    With `only_writer`, the temporary file has a fixed name, so that it replaces any left by a
    process that was killed.
    """
    target = Path(os.path.realpath(path))
    start = shortened(target.name, 200)
    part = target.with_name(f".{start}.{'new' if only_writer else os.getpid()}.part")
    try:
        if is_special(path):
            with suppress(BrokenPipeError), open(open_special(path), "wb") as file:
                yield file
            return
        with open(part, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # There may be no such file yet, and FAT has no modes.
            part.chmod(target.stat().st_mode)
        part.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            part.unlink()


def write_whole(descriptor: int, data: bytes, name: object) -> None:
    """Append all of `data`, or on a full disk none of it."""
    written = 0
    try:
        while written < len(data):
            try:
                written += os.write(descriptor, data[written:])
            except BlockingIOError:  # Whoever made this pipe left it non-blocking.
                import select

                select.select([], [descriptor], [])
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):
            if written:
                os.ftruncate(descriptor, os.lseek(descriptor, -written, os.SEEK_CUR))
        raise cannot_write(name, error) from error
