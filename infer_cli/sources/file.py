"""A file as an input. It may also be a named pipe, or stdin, which is named `-`."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import IO

from infer_cli.errors import Error, ImageError
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import BytesSource, Source, Version, read_stream
from infer_cli.support.stamps import stamp_of

STDIN = "-"


def claims(name: str) -> bool:
    """Any name that no other kind of input takes is a file's. A missing file gets its record."""
    return True


def find(name: str, key: str, selection: Selection) -> list[Source]:
    return [StdinSource(name, key) if name == STDIN else FileSource(name, key)]


class FileSource(Source):
    def __init__(
        self, name: str, key: str = "", from_list: bool = False, is_regular: bool = False
    ) -> None:
        """`is_regular` is for a caller who knows that it is no pipe, which saves asking."""
        super().__init__(name, key)
        self.path, self.from_list = name, from_list  # `portable` makes the path absolute.
        self._is_regular = is_regular
        self._version: Version | None = None

    @contextmanager
    def open(self, max_bytes: int) -> Iterator[bytes | IO[bytes]]:
        if "\0" in self.path:
            raise ImageError("no such file", "not_found")
        try:
            with open(self.path, "rb") as file:
                seekable = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                yield file if seekable else read_stream(file, max_bytes)
        except FileNotFoundError:
            what = "a broken link" if os.path.islink(self.path) else "no such file"
            raise ImageError(what, "not_found") from None
        except OSError as error:
            raise _unreadable(error) from None

    def version(self) -> Version | None:
        """The first answer is kept, so that a file that changes during a run is done again."""
        if not self._version and (stamp := stamp_of(self.path)) and stamp.is_regular:
            self._version = stamp.size, stamp.modified_ns
        return self._version

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def can_reopen(self) -> bool:
        return os.path.isfile(self.path)

    def local_path(self) -> str:
        return self.path

    def portable(self, max_bytes: int) -> "FileSource":
        other = copy(self)
        other.path = os.path.join(os.getcwd(), self.path)
        return other

    def for_another_process(self, max_bytes: int) -> Source:
        """A worker reads an ordinary file itself. Only this process has its descriptors."""
        is_descriptor = self.path.startswith(("/dev/fd/", "/dev/std", "/proc/"))
        is_regular = self._is_regular or self.version()
        return self if is_regular and not is_descriptor else self.loaded(max_bytes)

    def prefetched(self, room: int) -> Source:
        if (version := self.version()) and (size := version[0]) <= room:
            # Three system calls where open() makes seven, and each hands the GIL to another thread.
            with suppress(OSError):
                descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
                try:
                    data = os.read(descriptor, size + 1)
                finally:
                    os.close(descriptor)
                if len(data) == size:
                    return BytesSource(self.name, data=data)
        return self

    def save_as(self, path: Path) -> None:
        import shutil

        shutil.copyfile(self.path, path)
        with suppress(OSError):  # Some file systems refuse to set times or modes.
            shutil.copystat(self.path, path)

    def symlink_as(self, path: Path) -> None:
        path.symlink_to(os.path.abspath(self.path))

    def hardlink_as(self, path: Path) -> None:
        path.hardlink_to(os.path.realpath(self.path))

    def equals_file(self, path: str | Path, trust_version: bool = False) -> bool:
        import filecmp

        return os.path.samefile(self.path, path) or filecmp.cmp(self.path, path, trust_version)


class StdinSource(Source):
    @contextmanager
    def open(self, max_bytes: int) -> Iterator[bytes]:
        try:
            yield read_stream(sys.stdin.buffer, max_bytes)
        except OSError as error:
            raise _unreadable(error) from None

    def portable(self, max_bytes: int) -> Source:
        raise Error("--ray cannot read an image from stdin")


def is_present(name: str) -> bool:
    """Whether anything has this name, be it only a broken link."""
    return name == STDIN or os.path.lexists(name)


def is_same_file(name: str | Path, other: Path) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(name, other)
    return False


def _unreadable(error: OSError) -> ImageError:
    return ImageError(f"cannot read the file: {error.strerror}", "unreadable")
