"""Reading a PNG's chunks, for what Pillow overlooks and for metadata that it stumbles over."""

import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_COMPRESSED_XMP = b"XML:com.adobe.xmp\0\1\0"
_XMP_BYTES_KEPT = 1 << 19


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each chunk's type, data and checksum, as far as the file has them."""
    size = file.seek(0, io.SEEK_END)
    file.seek(len(_SIGNATURE))
    while len(header := file.read(8)) == 8:
        yield header[4:], file.read(min(int.from_bytes(header[:4]), size)), file.read(4)
        if header[4:] == b"IEND":
            return


def significant_bits(file: IO[bytes]) -> int | None:
    """Return the depth that the sBIT chunk gives for grey, or for the deepest colour."""
    for kind, data, _ in _chunks(file):
        if kind == b"sBIT":
            return max(data[: 3 if len(data) >= 3 else 1], default=None)
        if kind == b"IDAT":
            break
    return None


def rescale_transparency(image: Image.Image, rawmode: object) -> None:
    """Put a PNG's transparent colour on the 8-bit scale that Pillow gives its pixels."""
    key = image.info.get("transparency")
    if rawmode == "RGB;16B" and isinstance(key, tuple):
        image.info["transparency"] = tuple(level >> 8 for level in key)
    elif rawmode in ("L;2", "L;4") and isinstance(key, int) and key < 16:
        image.info["transparency"] = key * (85 if rawmode == "L;2" else 17)


def without_bad_metadata(file: IO[bytes]) -> IO[bytes] | None:
    """Copy a PNG without metadata that is corrupt or over Pillow's limits. None if it has none."""
    from PIL.PngImagePlugin import PngStream

    copy, parser, changed = io.BytesIO(), PngStream(io.BytesIO()), False
    copy.write(_SIGNATURE)

    def is_accepted(kind: bytes, data: bytes) -> bool:
        parser.fp = io.BytesIO(data)
        try:
            if hasattr(parser, f"chunk_{kind.decode()}"):
                parser.call(kind, 0, len(data))
        except Exception:  # Pillow raises all sorts of things on damaged data.
            return False
        return kind.isalpha()

    for kind, data, checksum in _chunks(file):
        if kind == b"IHDR":
            is_accepted(kind, data)  # Other chunks are checked against it.
        if kind not in _PICTURE_CHUNKS:
            is_intact = checksum == _checksum(kind, data)
            if not (is_intact and is_accepted(kind, data)):
                changed = True
                if not (is_intact and kind == b"iTXt" and (data := _start_of_xmp(data))):
                    continue
                checksum = _checksum(kind, data)
        copy.write(len(data).to_bytes(4) + kind + data + checksum)
    copy.seek(0)
    return copy if changed else None


def _checksum(kind: bytes, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)


def _start_of_xmp(data: bytes) -> bytes:
    """Shorten an iTXt chunk of compressed XMP, which may give the orientation. Empty any other."""
    if data.startswith(_COMPRESSED_XMP):
        compressed = data.removeprefix(_COMPRESSED_XMP).split(b"\0", 2)[-1]
        with suppress(zlib.error):
            start = zlib.decompressobj().decompress(compressed, _XMP_BYTES_KEPT)
            return b"XML:com.adobe.xmp\0\0\0\0\0" + start.decode(errors="ignore").encode()
    return b""
