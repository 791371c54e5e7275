"""Opening a container as a seekable file, though it may be remote or compressed.

Such a file is read by streams that only go forward. Its latest blocks are kept, and going back
past those starts another stream. Nothing is written to disk.
"""

import io
import lzma
import sys
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import IO, Any, NamedTuple, cast

from infer_cli.errors import ImageError
from infer_cli.sources import urls
from infer_cli.sources.source import Version

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"(\xb5/\xfd": _ZSTD}
"""The module that opens a stream, by the stream's first bytes."""

_BLOCK_BYTES, _BLOCKS_KEPT = 256 << 10, 48
_MOST_STREAMS, _MOST_OPEN_FILES = 3, 4
_BYTES_WORTH_A_REQUEST = 2 << 20  # To skip fewer, it is quicker to download them.


class Container(NamedTuple):
    """The file of an archive or a table."""

    name: str  # As in records.
    place: str  # Its absolute path, or its URL with any secrets.
    version: Version
    compression: str | None = None  # Of the file as a whole.

    @property
    def is_direct(self) -> bool:
        """Whether any part of it is quick to read."""
        return not self.compression and not urls.is_url(self.place)

    def open(self) -> IO[bytes]:
        """Reading raises `ImageError` or `OSError`, and `EOFError` past the cut of a stream."""
        if self.is_direct:
            return open(self.place, "rb")
        with _OPENING:
            return cast(IO[bytes], _View(_blocks_of(self)))


@dataclass(eq=False)
class _Stream:
    read: Callable[[int], bytes | None]  # It may give less than it is asked for.
    close: Callable[[], object]
    position: int


class _Blocks:
    """The content of one container, shared by all that read it."""

    def __init__(self, container: Container) -> None:
        self._container, self._lock = container, threading.Lock()
        self._kept = OrderedDict[int, bytes]()
        self._streams: list[_Stream] = []  # The latest to be used comes last.
        self._can_jump = not container.compression
        size = container.version[0]
        self._end = size if self._can_jump and size >= 0 else None
        self._damage: Exception | None = None  # What a decompressor met at `_end`.

    def size(self) -> int:
        number = 0
        while self._end is None:
            self.read_some(number * _BLOCK_BYTES, 1)
            number += 1
        return self._end

    def read_some(self, position: int, most: int) -> bytes:
        """Return bytes from `position` on, up to the end of their block."""
        number, start = divmod(position, _BLOCK_BYTES)
        with self._lock:
            if number not in self._kept and (self._end is None or position < self._end):
                self._load(number)
            if data := self._kept.get(number, b"")[start : start + most]:
                self._kept.move_to_end(number)
            elif self._damage:
                raise self._damage.with_traceback(None)
            return data

    def _load(self, number: int) -> None:
        stream = self._stream_for(number * _BLOCK_BYTES)
        try:
            while number not in self._kept and self._load_next(stream):
                pass
        except BaseException:
            stream.close()
            raise
        self._streams.append(stream)
        if len(self._streams) > _MOST_STREAMS:
            self._streams.pop(0).close()

    def _load_next(self, stream: _Stream) -> bool:
        """Keep a stream's next block, and return whether it may have more."""
        block = bytearray()
        try:
            while len(block) < _BLOCK_BYTES and (part := stream.read(_BLOCK_BYTES - len(block))):
                block += part
        except (ImageError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has its own.
            is_damage = isinstance(error, EOFError | zlib.error | lzma.LZMAError)
            if not is_damage and getattr(error, "errno", None):
                raise
            damaged = ImageError("the archive's compressed data is damaged", "damaged")
            self._damage = error if isinstance(error, EOFError) else damaged
        self._kept[stream.position // _BLOCK_BYTES] = bytes(block)
        if len(self._kept) > _BLOCKS_KEPT:
            self._kept.popitem(last=False)
        stream.position += len(block)
        if len(block) < _BLOCK_BYTES:
            self._end = stream.position
        return len(block) == _BLOCK_BYTES

    def _stream_for(self, position: int) -> _Stream:
        behind = (stream for stream in self._streams if stream.position <= position)
        nearest = max(behind, key=lambda stream: stream.position, default=None)
        if nearest and not (
            self._can_jump and position - nearest.position > _BYTES_WORTH_A_REQUEST
        ):
            self._streams.remove(nearest)
            return nearest
        wanted = position if self._can_jump else 0
        stream = self._new_stream(wanted)
        self._can_jump &= stream.position == wanted
        return stream

    def _new_stream(self, position: int) -> _Stream:
        container = self._container
        raw: Any
        if urls.is_url(container.place):
            from infer_cli.sources.remote.store import Download
            from infer_cli.sources.remote.stores import store_for

            raw = Download(store_for(container.place), container.place, position)
            position = raw.position
        else:
            raw = open(container.place, "rb")  # noqa: SIM115
        if not container.compression:
            return _Stream(raw.read, raw.close, position)
        buffered = raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(raw, 1 << 18)
        return _Stream(import_module(container.compression).open(buffered).read1, raw.close, 0)


_OPENING = threading.Lock()
_blocks_of = lru_cache(_MOST_OPEN_FILES)(_Blocks)


class _View(io.RawIOBase):
    """One reader's position in the blocks. A read is short only at the end of the content."""

    def __init__(self, blocks: _Blocks) -> None:
        self._blocks, self._position = blocks, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self._position if whence == io.SEEK_CUR else self._blocks.size()
        if offset < 0:
            raise OSError("cannot seek before the start")
        self._position = offset
        return offset

    def read(self, size: int | None = -1, /) -> bytes:
        parts, left = [], sys.maxsize if size is None or size < 0 else size
        while left and (part := self._blocks.read_some(self._position, left)):
            parts.append(part)
            self._position += len(part)
            left -= len(part)
        return b"".join(parts)
