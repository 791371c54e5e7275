"""Making a copy or a link that never overwrites anything, and is never seen half-written."""

import os
import secrets
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from infer_cli.sources.file import FileSource
from infer_cli.sources.source import Source

UNFINISHED_COPY = ".infer-cli-*.part"
_COPY_ATTEMPTS = 20


def create(source: Source, target: Path, mode: str) -> bool:
    """Return False if another shard has just taken the name. What cannot be linked is copied."""
    try:
        if mode == "copy" or not isinstance(source, FileSource):
            _copy(source, target, is_durable=False)
        elif mode == "symlink":
            source.symlink_as(target)
        elif not _try_link(source.hardlink_as, target):
            _copy(source, target, is_durable=mode == "move")
    except FileExistsError:
        return False
    return True


def sync_folder(folder: Path) -> None:
    """Have the names in a folder survive a power cut, where the system allows that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _try_link(link: Callable[[Path], None], path: Path) -> bool:
    """Call `link(path)`, and return False if that hard link cannot be made.

    File systems that have no hard links refuse with many different errors.
    """
    try:
        link(path)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def _copy(source: Source, target: Path, is_durable: bool) -> None:
    """The copy gets its name only when whole, so an interrupted one is never taken as done."""
    part = target.with_name(UNFINISHED_COPY.replace("*", secrets.token_hex(8)))
    try:
        for attempts_left in reversed(range(_COPY_ATTEMPTS)):
            source.save_as(part)
            try:
                if is_durable:
                    with open(part, "rb+" if sys.platform == "win32" else "rb") as file:
                        os.fsync(file.fileno())
                _give_name(part, target)
                return
            except FileNotFoundError:  # Another shard took the part for a leftover, and removed it.
                if not attempts_left:
                    raise
    finally:
        remove([part])


def _give_name(part: Path, target: Path) -> None:
    """A hard link cannot overwrite a file. A rename can, except on Windows, but FAT needs it."""
    if sys.platform == "win32" or not _try_link(target.hardlink_to, part):
        if os.path.lexists(target):
            raise FileExistsError
        part.rename(target)
