"""Parsing a JPEG's header, in microseconds, to decide whether the GPU can decode the file."""

import re
import struct
from typing import NamedTuple

_LONGEST_SIDE = 16384
# Luma's sampling factors beside single chroma samples: 4:4:4, 4:2:2, 4:4:0 and 4:2:0.
_SAMPLINGS = (0x11, 0x21, 0x12, 0x22)
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


class Header(NamedTuple):
    """What the GPU needs to know of a baseline JPEG before it is decoded."""

    width: int
    height: int
    grey: bool
    sampling: int  # How many pixels share a colour sample: across times 16, plus down.
    orientation: int
    profile: bytes | None


def read_header(data: bytes) -> Header | None:
    """Return None for anything but a plain baseline JPEG. The CPU decodes those files."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame, orientation, xmp_orientation, not_ycbcr = 2, b"", 0, 0, False
    profile: list[bytes] = []
    try:
        while data[at] == 0xFF:
            marker, start = data[at + 1], at + 4
            at += 2 + (data[at + 2] << 8 | data[at + 3])
            if marker == 0xDB or marker == 0xC4:  # Most segments are these tables.
                continue
            if marker == 0xDA:
                orientation = orientation or xmp_orientation
                return _header(frame, data[start], orientation, profile, not_ycbcr)
            if marker == 0xC0:
                frame = data[start:at]
            elif marker == 0xE1 and data.startswith(b"Exif\0\0", start):
                orientation = orientation or _exif_orientation(data, start + 6, at)
            elif marker == 0xE1 and data.startswith(_XMP, start):
                found = _XMP_ORIENTATION.search(data, start, at)
                xmp_orientation = int(found[1]) if found else 0
            elif marker == 0xE2 and data.startswith(b"ICC_PROFILE\0", start):
                profile.append(data[start + 12 : at])
            elif marker == 0xEE and data.startswith(b"Adobe", start) and data[start + 11] != 1:
                not_ycbcr = True
            elif marker != 0xDD and not 0xE0 <= marker <= 0xFE:
                return None
    except (IndexError, struct.error):
        pass
    return None


def _header(
    frame: bytes, scan_components: int, orientation: int, profile: list[bytes], not_ycbcr: bool
) -> Header | None:
    bits, height, width, components = struct.unpack_from(">BHHB", frame)
    size_fits = 0 < min(width, height) <= max(width, height) <= _LONGEST_SIDE
    if bits != 8 or scan_components != components or not size_fits:
        return None
    if components == 3:
        plain = frame[7] in _SAMPLINGS and frame[10] == frame[13] == 0x11
        if not plain or not_ycbcr or frame[6::3] == b"RGB":
            return None
    elif components != 1 or frame[7] != 0x11:
        return None
    # A profile comes in numbered pieces, each of which says how many there are.
    whole = profile and profile[0][1] == len(profile)
    joined = b"".join(piece[2:] for piece in sorted(profile)) if whole else None
    orientation = orientation if 1 <= orientation <= 8 else 1
    return Header(width, height, components == 1, frame[7], orientation, joined)


def _exif_orientation(data: bytes, start: int, end: int) -> int:
    """Return the orientation tag, or 0. Unusual data raises struct.error, so the CPU gets it."""
    order = {b"II": "<", b"MM": ">"}.get(data[start : start + 2], "?unknown")
    table = start + struct.unpack_from(f"{order}I", data, start + 4)[0]
    last = table + 2 + 12 * struct.unpack_from(f"{order}H", data, table)[0]
    if last > end:
        raise struct.error
    tag, at = struct.pack(f"{order}H", 274), table + 1
    while (at := data.find(tag, at + 1, last)) >= 0:
        if (at - table) % 12 == 2:
            kind, count, value = struct.unpack_from(f"{order}HIH", data, at + 2)
            if (kind, count) != (3, 1):
                raise struct.error
            return int(value) or 1
    return 0
