"""`LockedFile`: a file that one run appends to, and that a second run is refused."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.support import files

_LOCKED_BYTE = 2**31 - 2
"""Windows stops even readers at a locked byte, so the lock lies far past the content."""


class LockedFile:
    """The lock lasts until the file is closed or the process ends. A missing file is created."""

    def __init__(self, path: Path, name: Path | None = None) -> None:
        """`name` is what messages call it, if that is not its path."""
        self.path = path
        try:
            self.file = open(path, "a+b")  # noqa: SIM115
        except OSError as error:
            raise files.cannot_write(name or path, error) from error
        try:
            _lock(self.file.fileno())
        except (BlockingIOError, PermissionError):
            self.file.close()
            hint = "wait for it, or stop it"
            raise Error(f"another run is writing {name or path}", hint=hint) from None
        except OSError:  # Some network file systems have no locks.
            pass
        self._expected_size = self.size()

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def append(self, data: bytes) -> None:
        files.write_whole(self.file.fileno(), data, self.path)
        self._expected_size += len(data)

    def truncate(self, size: int) -> None:
        try:
            self.file.truncate(size)
        except OSError as error:
            raise files.cannot_write(self.path, error) from error
        self._expected_size = size

    def sync(self) -> None:
        with suppress(OSError):
            os.fsync(self.file.fileno())

    def was_cut_short(self) -> bool:
        """Whether another program has removed some of what was appended."""
        return self.size() < self._expected_size

    def has_its_name(self) -> bool:
        """Whether its path still leads to it. If not, it has been deleted, moved or replaced."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.file.fileno()), self.path.stat())
        return False

    def restore(self) -> None:
        """Write the content to its path again. An open file can be read even after deletion."""
        import shutil

        self.file.seek(0)
        with files.replacing(self.path) as copy:
            shutil.copyfileobj(self.file, copy)

    def close(self) -> None:
        self.file.close()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A child does not inherit this.
