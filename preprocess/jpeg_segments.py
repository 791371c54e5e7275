"""Splitting a JPEG file at its markers, which ITU-T T.81 defines in Annex B."""

import re
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
SCAN = 0xDA
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
PROGRESSIVE_FRAMES = (0xC2, 0xC6, 0xCA, 0xCE)
METADATA = frozenset([*range(0xE0, 0xF0), 0xFE])  # APP0 to APP15, and comments.
_ADOBE = 0xEE
_LOSSLESS_FRAMES = (0xC3, 0xC7, 0xCB, 0xCF)

_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd8]")  # Restart markers count as part of a scan.


class Segment(NamedTuple):
    """A marker, and everything up to the next one."""

    marker: int
    content: bytes
    tail: bytes  # After a scan's header, its coded data. After any other segment, stray bytes.
    is_last_in_file: bool  # No marker follows it, not even the end marker.

    def to_bytes(self) -> bytes:
        length = (len(self.content) + 2).to_bytes(2)
        return bytes([0xFF, self.marker]) + length + self.content + self.tail


def segments(data: bytes) -> Iterator[Segment]:
    """Yield the segments before the end marker. Raise EOFError if the file ends inside one."""
    match = _MARKER.search(data, len(START))
    while match and match[0] != END:
        marker, start = match[0][1], match.end() + 2
        end = match.end() + max(2, int.from_bytes(data[match.end() : start]))
        if end > len(data):
            raise EOFError
        match = _MARKER.search(data, end)
        yield Segment(marker, data[start:end], data[end : match and match.start()], not match)


def is_lossless(data: bytes) -> bool:
    """Whether the file codes samples rather than frequencies, so that it has no reduced scale."""
    frames = (segment.marker for segment in segments(data) if segment.marker in FRAMES)
    return next(frames, None) in _LOSSLESS_FRAMES


def without_short_metadata(data: bytes) -> bytes:
    """Leave out metadata that is too short for its own fixed fields, on which Pillow fails."""
    parts = [START]
    for segment in segments(data):
        least = 12 if segment.marker == _ADOBE else 14  # As long as JFIF's and ICC's are.
        if segment.marker not in METADATA or len(segment.content) >= least:
            parts.append(segment.to_bytes())
        if segment.is_last_in_file:
            return b"".join(parts)
    return b"".join([*parts, END])
