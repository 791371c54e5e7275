"""Listing a tar archive as it streams past."""

import json
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

from infer_cli.errors import ImageError
from infer_cli.sources import names
from infer_cli.sources.containers.members import CUT
from infer_cli.sources.containers.random_access import Container
from infer_cli.sources.source import Version
from infer_cli.support.scratch_database import ScratchDatabase
from infer_cli.support.text import as_bytes

_LONGEST_HEADER, _SAMPLE_BYTES = 1 << 20, 4096
_BLOCK = tarfile.BLOCKSIZE


class TarEntry(NamedTuple):
    offset: int
    size: int
    fingerprint: int
    problem: str | None = None

    @property
    def version(self) -> Version:
        return self.size, self.fingerprint

    def read(self, container: Container) -> bytes:
        if self.problem:
            raise ImageError(self.problem, "unsupported")
        with container.open() as file:
            file.seek(self.offset)
            if len(data := file.read(self.size)) < self.size:
                raise EOFError
        return data


def entries(container: Container) -> Iterator[tuple[str, TarEntry]]:
    """Yield each file's path and place. If any part is damaged or missing, raise at the end."""
    # A link leads to an earlier member. Those are indexed on disk, so that memory stays flat.
    earlier = ScratchDatabase("create table member (path blob primary key, entry)")
    with container.open() as file:
        for info in _headers(file):
            path = names.confined(info.name)
            if info.islnk() or info.issym():
                folder = posixpath.dirname(path) if info.issym() else ""
                target = names.confined(posixpath.normpath(posixpath.join(folder, info.linkname)))
                row = earlier.execute("select entry from member where path = ?", [as_bytes(target)])
                lost = TarEntry(0, 0, 0, "a link that leads to no earlier member of the archive")
                entry = TarEntry(*json.loads(row[0])) if row else lost
            elif info.isreg():
                problem = "a sparse member of a tar archive" if info.issparse() else None
                entry = TarEntry(info.offset_data, info.size, _fingerprint(file, info), problem)
            else:
                continue
            earlier.execute(
                "replace into member values (?, ?)", [as_bytes(path), json.dumps(entry)]
            )
            yield path, entry


def _fingerprint(file: IO[bytes], info: tarfile.TarInfo) -> int:
    """Sum a member's time, start and middle. A tar has no checksums, and its times may be fixed."""
    checksum = zlib.crc32(repr(float(info.mtime)).encode())
    with suppress(EOFError, OSError, ImageError):  # Reading the member will say what is wrong.
        for start in (0, info.size // 2):
            file.seek(info.offset_data + start)
            checksum = zlib.crc32(file.read(min(_SAMPLE_BYTES, info.size - start)), checksum)
    return checksum


def _headers(file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """After a damaged header, go on from the next sound one. tarfile would stop without a word."""
    position, damaged, is_closed = 0, None, False
    while len(block := _block_at(file, position)) == _BLOCK:
        if is_closed := not any(block):  # Archives that were joined go on after their zeros.
            position += _BLOCK
        elif parsed := _parsed(file, position):
            info, position = parsed
            yield info
        elif position == 0:
            raise ImageError("not a zip or tar archive", "not_an_image")
        else:
            damaged, position = damaged or position, position + _BLOCK
    if damaged:
        problem = f"the archive is damaged at byte {damaged:,}, so a member may be missing"
        raise ImageError(problem, "damaged")
    if position == 0:
        problem = "not a zip or tar archive" if block else "empty file"
        raise ImageError(problem, "not_an_image" if block else "empty")
    if not is_closed:
        raise ImageError(CUT, "truncated")


def _block_at(file: IO[bytes], position: int) -> bytes:
    file.seek(position)
    return file.read(_BLOCK)


def _parsed(file: IO[bytes], position: int) -> tuple[tarfile.TarInfo, int] | None:
    """Return the member whose header is here, and where the next begins."""
    file.seek(position)
    try:
        archive = tarfile.TarFile(fileobj=_Headers(file), encoding="utf-8")
    except (tarfile.TarError, ValueError, RecursionError):
        return None
    info = archive.firstmember  # type: ignore[attr-defined]
    return (info, archive.offset) if info and archive.offset > position and info.size >= 0 else None


class _Headers:
    """The file as tarfile sees it. A header that claims to be huge is cut, and so is refused."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return self._file.read(size) if 0 <= size <= _LONGEST_HEADER else b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
