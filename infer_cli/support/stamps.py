"""Telling whether a file has changed, without reading it."""

import os
import stat
from typing import NamedTuple


class Stamp(NamedTuple):
    """The parts of a file's status that change when it is rewritten or replaced."""

    size: int
    modified_ns: int
    inode: int
    changed_ns: int
    """A copy can keep the time of modification, but never this one. `chmod` changes it too."""
    is_regular: bool


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    """Return the stamp of a file or folder, or None if it cannot be reached."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    is_regular = stat.S_ISREG(status.st_mode)
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns, is_regular)
