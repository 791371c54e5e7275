"""Listing a zip archive, also one that is cut short and so has lost its directory."""

import bz2
import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from infer_cli.errors import ImageError
from infer_cli.sources import names
from infer_cli.sources.containers.members import CUT
from infer_cli.sources.containers.random_access import Container
from infer_cli.sources.source import Version

SIGNATURE = b"PK\x03\x04"

# From section 4.3.7 of PKWARE's APPNOTE: the signature, flags, method, CRC, the packed and the
# unpacked size, and the lengths of the name and of the extra field.
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_DESCRIPTOR = b"PK\x07\x08"
_ENCRYPTED, _SIZES_FOLLOW, _UTF8 = 1, 1 << 3, 1 << 11
_SEE_ZIP64 = 0xFFFFFFFF
_CHUNK = 1 << 20


class ZipEntry(NamedTuple):
    offset: int  # Of its local header.
    flags: int
    method: int
    crc: int
    packed_size: int
    size: int

    @property
    def version(self) -> Version:
        return self.size, self.crc

    def read(self, container: Container) -> bytes:
        """No more than `size` bytes are unpacked, whatever the data holds."""
        if self.flags & _ENCRYPTED:
            raise ImageError("the member is encrypted", "unsupported")
        with container.open() as file:
            if not _read_header(file, self.offset):
                raise ImageError("the member's header is damaged", "damaged")
            packed = file.read(wanted := min(self.packed_size, 2 * self.size + 4096))
        if len(packed) < wanted:
            raise EOFError
        try:
            data = self._unpacked(packed)
        except (NotImplementedError, RuntimeError):
            problem = f"the member is packed with method {self.method}, which cannot be read"
            raise ImageError(problem, "unsupported") from None
        except (zlib.error, lzma.LZMAError, OSError, EOFError):
            data = None
        if data is None or zlib.crc32(data) != self.crc:
            raise ImageError("the member is damaged: it does not match its checksum", "damaged")
        return data

    def _unpacked(self, packed: bytes) -> bytes:
        if self.method == zipfile.ZIP_BZIP2:  # zipfile would unpack this one without a limit.
            return bz2.BZ2Decompressor().decompress(packed, self.size)
        info = zipfile.ZipInfo()
        info.compress_type, info.compress_size, info.file_size = self.method, len(packed), self.size
        member = zipfile.ZipExtFile(io.BytesIO(packed), "r", info)
        # For LZMA only the input is limited, so it is fed in small parts.
        step = 4096 if self.method == zipfile.ZIP_LZMA else self.size
        return b"".join(iter(lambda: member.read(step), b""))


def entries(container: Container) -> Iterator[tuple[str, ZipEntry]]:
    """Yield each file's path and place, in the order in which they are stored."""
    with container.open() as file:
        try:
            infos = sorted(zipfile.ZipFile(file).infolist(), key=lambda info: info.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
            infos = None
        # The directory at the end of a cut archive may be that of another archive inside it.
        if infos is None or (infos and infos[0].header_offset and _read_header(file, 0)):
            yield from _from_local_headers(file)
            raise ImageError(f"{CUT}, or its directory is damaged", "truncated")
    for info in infos:
        encoding = "utf-8" if info.flag_bits & _UTF8 else "cp437"
        sizes = info.compress_size, info.file_size
        entry = ZipEntry(info.header_offset, info.flag_bits, info.compress_type, info.CRC, *sizes)
        if path := _path(info.filename.encode(encoding)):
            yield path, entry


def _path(name: bytes) -> str:
    """Return "" for a folder. Many programs write UTF-8 without saying so."""
    if name.endswith((b"/", b"\\")):
        return ""
    with suppress(UnicodeError):
        return names.confined(name.decode())
    return names.confined(name.decode("cp437"))


def _read_header(file: IO[bytes], offset: int) -> tuple[bytes, ZipEntry] | None:
    """Return a member's name and entry, and leave the file where its data starts."""
    file.seek(max(0, offset))
    if len(data := file.read(_LOCAL_HEADER.size)) < _LOCAL_HEADER.size:
        return None
    signature, flags, method, crc, packed_size, size, *lengths = _LOCAL_HEADER.unpack(data)
    if signature != SIGNATURE:
        return None
    name, extra = map(file.read, lengths)
    if size == _SEE_ZIP64 and len(sizes := extra.partition(b"\x01\x00\x10\x00")[2]) >= 16:
        size, packed_size = struct.unpack_from("<QQ", sizes)
    return name, ZipEntry(offset, flags, method, crc, packed_size, size)


def _from_local_headers(file: IO[bytes]) -> Iterator[tuple[str, ZipEntry]]:
    offset = 0
    while header := _read_header(file, offset):
        (name, entry), start = header, file.tell()
        offset = start + entry.packed_size
        if entry.flags & _SIZES_FOLLOW:
            if not (found := _after_descriptor(file, entry, start)):
                return
            entry, offset = found
        if path := _path(name):
            yield path, entry


def _after_descriptor(file: IO[bytes], entry: ZipEntry, start: int) -> tuple[ZipEntry, int] | None:
    """Find the sizes that follow a streamed member: they give their own distance from `start`."""
    position = start
    while True:
        file.seek(position)
        chunk, at = file.read(_CHUNK + 32), -1
        while 0 <= (at := chunk.find(_DESCRIPTOR, at + 1)) < _CHUNK:
            for layout in map(struct.Struct, ("<4xIII", "<4xIQQ")):
                end = at + layout.size
                if end <= len(chunk) and b"PK".startswith(chunk[end : end + 2]):
                    crc, packed_size, size = layout.unpack_from(chunk, at)
                    if packed_size == position + at - start:
                        found = entry._replace(crc=crc, packed_size=packed_size, size=size)
                        return found, position + end
        if len(chunk) <= _CHUNK:
            return None
        position += _CHUNK
