"""A JPEG XL file's size and depth, from the headers that ISO/IEC 18181-1 defines."""

from typing import IO, NamedTuple

_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_HEADER_BYTES = 64


class JxlHeader(NamedTuple):
    width: int
    height: int
    bits: int  # Of an integer sample.


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._rest = int.from_bytes(data, "little")

    def take(self, count: int) -> int:
        self._rest, value = divmod(self._rest, 1 << count)
        return value

    def take_one_of(self, *counts: int) -> int:
        """Read a field whose first two bits choose its length."""
        return self.take(counts[self.take(2)])


def read_header(file: IO[bytes]) -> JxlHeader:
    stream = _Bits(_codestream_start(file))
    return JxlHeader(*_size(stream), _bits_per_sample(stream))


def _codestream_start(file: IO[bytes]) -> bytes:
    """Return the bytes that follow the signature, whether or not the file has a container."""
    if file.read(2) == b"\xff\x0a":
        return file.read(_HEADER_BYTES)
    file.seek(0)
    start = b""
    while len(start) < _HEADER_BYTES and len(box := file.read(8)) == 8:
        size, used = int.from_bytes(box[:4]), 8
        if size == 1:
            size, used = int.from_bytes(file.read(8)), 16
        end = file.tell() + max(size - used, 0)
        if box[4:] in (b"jxlc", b"jxlp"):  # The second is one numbered part of the codestream.
            part = file.read(min(end - file.tell(), 2 * _HEADER_BYTES) or 2 * _HEADER_BYTES)
            start += part if box[4:] == b"jxlc" else part[4:]
        file.seek(end)
    if not start:
        raise EOFError
    return start[2:]


def _size(stream: _Bits) -> tuple[int, int]:
    """Read a SizeHeader, and return the width and height."""
    in_eights = stream.take(1)

    def side() -> int:
        return 8 * (stream.take(5) + 1) if in_eights else stream.take_one_of(9, 13, 18, 30) + 1

    height = side()
    ratio = _RATIOS[stream.take(3)]
    return (height * ratio[0] // ratio[1] if ratio else side()), height


def _bits_per_sample(stream: _Bits) -> int:
    """Read ImageMetadata as far as its BitDepth."""
    if stream.take(1):  # Every field has its default.
        return 8
    if stream.take(1):
        _skip_extra_fields(stream)
    if stream.take(1):  # The samples are floats.
        return 32
    choice = stream.take(2)
    return (8, 10, 12)[choice] if choice < 3 else stream.take(6) + 1


def _skip_extra_fields(stream: _Bits) -> None:
    stream.take(3)  # The orientation.
    if stream.take(1):  # The size to display it at.
        _size(stream)
    if stream.take(1):  # A preview's height, and its width unless a ratio gives that.
        lengths = (0, 0, 5, 9) if stream.take(1) else (6, 8, 10, 12)
        stream.take_one_of(*lengths)
        if not stream.take(3):
            stream.take_one_of(*lengths)
    if stream.take(1):  # An animation's rate as a fraction, its loops, and a flag for timecodes.
        stream.take_one_of(0, 0, 10, 30)
        stream.take_one_of(0, 0, 8, 10)
        stream.take_one_of(0, 3, 16, 32)
        stream.take(1)
