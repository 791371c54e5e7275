"""Turning whatever a decoder raises into an `ImageError` of the right kind."""

import re
import struct
from typing import IO

from PIL import Image

from infer_cli.errors import ImageError


def to_image_error(error: Exception, name: str, file: IO[bytes], file_size: int) -> ImageError:
    if isinstance(error, OSError) and error.errno:
        return ImageError(f"cannot read the file: {error.strerror}", "unreadable")
    if isinstance(error, MemoryError):
        return ImageError(f"not enough memory to decode this {name}", "too_large")
    if isinstance(error, Image.DecompressionBombError):
        return ImageError(f"this {name} is over the pixel limit (see --max-pixels)", "too_large")
    is_parse_error = isinstance(error, IndexError | struct.error | SyntaxError)
    hit_the_end = is_parse_error and file.tell() >= file_size
    file.seek(0)
    is_short_webp = name == "WEBP" and int.from_bytes(file.read(8)[4:], "little") + 8 > file_size
    says_truncated = re.search("(?i)truncat|end of file|not enough (image )?data", str(error))
    if hit_the_end or is_short_webp or says_truncated or isinstance(error, EOFError):
        return ImageError(f"truncated {name}: the data ends before the picture does", "truncated")
    return ImageError(f"damaged {name}: {str(error).strip() or type(error).__name__}", "damaged")
