"""Telling a JPEG that lacks only its end marker from one that is cut short.

libjpeg fails on the first, and silently paints the second grey once any marker follows the cut.
"""

import io
from collections import defaultdict

from PIL import Image

from infer_cli.preprocess.jpeg_segments import END, FRAMES, PROGRESSIVE_FRAMES, SCAN, segments

_FILLERS = (b"\x12\x9c", b"\xd3\x65")


def is_whole(body: bytes) -> bool:
    """Whether `body`, a JPEG without its end marker, holds the entire picture.

    It does if every scan is there and the pixels do not depend on what comes after it.
    """
    body = body.removesuffix(b"\xff")
    try:
        return _has_every_scan(body) and len({_pixel_hash(body, f) for f in _FILLERS}) == 1
    except (OSError, IndexError, EOFError):
        return False


def _pixel_hash(body: bytes, filler: bytes) -> int:
    """Decode the JPEG with `filler` appended as picture data, and hash the pixels."""
    # The restart markers make a decoder that stopped at the end of an interval read filler too.
    tail = b"".join(filler * 64 + bytes([0xFF, 0xD0 + n % 8]) for n in range(16))
    with Image.open(io.BytesIO(body + tail + END), formats=["JPEG"]) as image:
        image.decodermaxblock = 2 * len(body) + len(tail)
        return hash(image.tobytes())


def _has_every_scan(body: bytes) -> bool:
    """Whether scans cover all 64 coefficients of every component, down to the last bit."""
    components, progressive = b"", False
    finished: defaultdict[int, set[int]] = defaultdict(set)
    for marker, content, *_ in segments(body):
        if marker in FRAMES:
            components, progressive = content[6::3], marker in PROGRESSIVE_FRAMES
        elif marker == SCAN and not (progressive and content[-1] & 0x0F):
            first, last = content[-3:-1] if progressive else (0, 63)
            for component in content[1:-3:2]:
                finished[component].update(range(first, last + 1))
    return all(len(finished[component]) == 64 for component in components)
