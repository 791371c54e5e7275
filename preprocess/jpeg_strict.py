"""Decoding a JPEG without overlooking damage.

libjpeg paints over damaged picture data and only warns, and Pillow discards its warnings.
simplejpeg wraps the same library, gives the same pixels, and stops at the first warning. That
warning may be a harmless one, so `check_picture_data` then looks past it.
"""

import re

import simplejpeg
from PIL import Image, ImageChops

from infer_cli.errors import ImageError
from infer_cli.preprocess import jpeg_segments
from infer_cli.preprocess.jpeg_segments import END, SCAN, START, Segment
from infer_cli.support.arrays import Array

_COLORSPACES = {"L": "GRAY", "RGB": "RGBX", "CMYK": "CMYK"}
_SEQUENTIAL_SCAN = bytes([0, 63, 0])  # All 64 coefficients, at full precision.
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")

# libjpeg's warnings, from its jerror.h.
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_ENDS_EARLY = re.compile("premature end of data segment|found marker 0xd9 instead of RST")
_CORRUPT = "Corrupt JPEG data: "
_ODD_PROGRESSION = "Inconsistent progression sequence"

_HOLE = bytes(64)  # What a failed copy or a bad sector leaves. Flat colour can be coded so too.
_ERASED = b"\xff" * 64  # What erased flash memory reads as.
# Bytes left over after a scan: so few are always harmless, and more than so many never are.
_FEW_STRAY_BYTES, _MOST_STRAY_BYTES = 16, 256


def decode(data: bytes, header: Image.Image, scale: int) -> Image.Image | None:
    """Decode at 1 / `scale` of the size. Return None if libjpeg warns, or cannot do it.

    `header` is the same file as Pillow has opened it.
    """
    width, height = (-(-side // scale) for side in header.size)
    try:
        pixels = simplejpeg.decode_jpeg(
            data, _COLORSPACES[header.mode], min_height=height, min_width=width, strict=True
        )
    except ValueError:
        return None
    image = _as_image(pixels, header.mode)
    if header.mode == "CMYK":  # Photoshop stores the inks inverted, and others follow it.
        image = ImageChops.invert(image)
    image.info = header.info
    return image


def _as_image(pixels: Array, mode: str) -> Image.Image:
    """Wrap decoded pixels without a copy, which would take half as long again as the decoding.

    This is what `Image.frombuffer` does, except that it copies for mode RGB, although Pillow's own
    layout for that mode is RGBX.
    """
    size = pixels.shape[1], pixels.shape[0]
    shared = Image.core.map_buffer(pixels, size, "raw", 0, (mode, pixels[0].nbytes, 1))  # type: ignore[attr-defined]
    return Image.new(mode, (0, 0))._new(shared)


def check_picture_data(data: bytes) -> None:
    """Raise ImageError if the picture data is damaged, or EOFError if it is cut short."""
    try:
        if not jpeg_segments.is_lossless(data):
            _check_scans(_without_oddities(data))
    except EOFError:
        if data.endswith(END) and not _ends_with_scan(data):
            raise _damaged("there are foreign bytes in its picture data") from None
        raise


def _ends_with_scan(data: bytes) -> bool:
    """Foreign bytes in a scan soon look like a marker, and so like the start of another segment."""
    try:
        return [segment.marker for segment in jpeg_segments.segments(data)][-1:] == [SCAN]
    except EOFError:
        return False


def _check_scans(segments: list[Segment]) -> None:
    if not (warning := _first_warning(segments)):
        return
    if not _LEFT_OVER.search(warning):
        _judge(warning, segments)
        return
    # libjpeg does not say which scan left bytes over, so give it one more scan each time.
    for number, scan in enumerate(segments):
        if scan.marker != SCAN or not (warning := _first_warning(segments[: number + 1])):
            continue
        left_over = _LEFT_OVER.search(warning)
        if not left_over or _RESTART.search(scan.tail):
            _judge(warning, segments)
            return
        segments[number] = scan._replace(tail=_without_stray_bytes(scan.tail, int(left_over[1])))


def _without_oddities(data: bytes) -> list[Segment]:
    """Leave out or correct all that libjpeg may warn of, outside the picture data."""
    kept, progressive, in_header = [], False, True
    for segment in jpeg_segments.segments(data):
        progressive |= segment.marker in jpeg_segments.PROGRESSIVE_FRAMES
        if segment.marker == SCAN:
            in_header = False
            content = segment.content if progressive else segment.content[:-3] + _SEQUENTIAL_SCAN
            # Any number of FF bytes may come before a marker.
            kept.append(segment._replace(content=content, tail=segment.tail.rstrip(b"\xff")))
        elif not (in_header and segment.marker in jpeg_segments.METADATA):
            kept.append(segment._replace(tail=b""))
    return kept


def _first_warning(segments: list[Segment]) -> str | None:
    data = b"".join([START, *(segment.to_bytes() for segment in segments), END])
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return None


def _without_stray_bytes(coded: bytes, count: int) -> bytes:
    """Remove the last `count` bytes of a scan, which the picture did not need, if they are stray.

    Damage leaves bytes over as well, when it decodes to more blocks than it has replaced.
    """
    used, unused = coded[:-count], coded[-count:]
    is_padding = count <= _FEW_STRAY_BYTES or unused.isascii() or len(set(unused)) == 1
    ends_in_hole = used.endswith(_HOLE) and unused.startswith(b"\0")
    if ends_in_hole or (not is_padding and (count > _MOST_STRAY_BYTES or _HOLE in used)):
        raise _damaged("its picture data does not add up to the picture")
    return used


def _judge(warning: str, segments: list[Segment]) -> None:
    """Raise if the warning means damage. If it cannot be got past, look for damage without libjpeg.

    Any other message is an error rather than a warning, and is left for Pillow to report.
    """
    scans = [segment for segment in segments if segment.marker == SCAN]
    has_hole = any(_has_hole(scan.tail) for scan in scans)
    lacks_restart = not all(_restarts_are_in_order(scan.tail) for scan in scans)
    if _LEFT_OVER.search(warning) or _ODD_PROGRESSION in warning:
        if has_hole or lacks_restart or segments[-1].marker != SCAN:
            raise _damaged("part of its picture data is lost")
    elif _ENDS_EARLY.search(warning):
        if scans[-1].is_last_in_file or not (has_hole or lacks_restart):
            raise EOFError
        raise _damaged("part of its picture data is lost")
    elif _CORRUPT in warning:
        raise _damaged(warning.partition(_CORRUPT)[2])


def _has_hole(coded: bytes) -> bool:
    """Whether there is a run of blank bytes, other than as padding before a marker."""
    intervals = (interval.rstrip(b"\0\xff") for interval in _RESTART.split(coded))
    return any(_HOLE in interval or _ERASED in interval for interval in intervals)


def _restarts_are_in_order(coded: bytes) -> bool:
    return all(marker[0] % 8 == n % 8 for n, marker in enumerate(_RESTART.findall(coded)))


def _damaged(reason: str) -> ImageError:
    return ImageError(f"damaged JPEG: {reason}", "damaged")
