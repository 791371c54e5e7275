"""Identifying a file by its first bytes. Only the raster formats named here reach a decoder."""

import re

from infer_cli.errors import ImageError

HEAD_BYTES = 512

_BRANDS = rb"....ftyp(?:....){0,16}?"
_FORMATS = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": _BRANDS + rb"avi[fs]",
    "HEIF": _BRANDS + rb"(?:hei[cxms]|hev[cx]|mif1|msf1)",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "JPEG2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "JXL": rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a",
    "PPM": rb"P[1-6f]\s",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "QOI": rb"qoif",
    "PSD": rb"8BPS",
}
_FORMAT = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), magic) for name, magic in _FORMATS.items()), re.DOTALL
)

CAMERA_RAW = "camera RAW file"
# Other makers' files start as any TIFF does, and tiff_pages.py tells them apart.
_RAW_SIGNATURES = (
    rb"....ftypcrx |II\*\0....CR\x02|II\x1a\0\0\0HEAPCCDR",  # Canon's CR3, CR2 and CRW
    rb"FUJIFILM|IIR[OS]|MMOR|IIU\0",  # Fujifilm; Olympus; Panasonic and Leica
    rb"\0MRM|FOVb|II\*\0....IIII.waR|MM\0\*....MMMMRaw",  # Minolta; Sigma; Phase One
)
_RAW = re.compile(b"|".join(_RAW_SIGNATURES), re.DOTALL)

_MARKUP = rb"(?i)(?:\xef\xbb\xbf)?\s*"
_OTHER_FILES = {
    "a Git LFS pointer, not the image: fetch it with git lfs pull": rb"version https://git-lfs",
    "an HTML page, not an image: the download probably failed": (
        _MARKUP + rb"(?:<[?!][^>]*>\s*)*<(?:!doctype html|html|head|body)"
    ),
    "an SVG vector drawing, not a raster image": _MARKUP + rb"(?=<).*<(?:!doctype )?svg",
    "a PDF document, not a raster image": rb"%PDF-",
    "a PostScript drawing, not a raster image": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a macOS companion file, not the image": rb"\0\x05\x16\x07",
    "a video, not an image": rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI ",
    "an archive, not an image": rb"PK\x03\x04|\x1f\x8b",
    "zeros where the image should start: the file was probably never fully written": rb"\0+\Z",
    "text, not an image": rb"(?:\xef\xbb\xbf)?[\t\n\r -~]+\Z",
}


def image_format(head: bytes) -> str:
    """Name the format of a file that starts with `head`, or raise what it is instead."""
    if _RAW.match(head):
        return CAMERA_RAW
    if (match := _FORMAT.match(head)) and match.lastgroup:
        return match.lastgroup
    if not head:
        raise ImageError("empty file", "empty")
    for description, magic in _OTHER_FILES.items():
        if re.match(magic, head, re.DOTALL):
            raise ImageError(description, "not_an_image")
    start = head[:8].hex(" ")
    raise ImageError(f"not an image in a supported format (it starts {start})", "not_an_image")


def file_too_large(max_bytes: int) -> ImageError:
    message = f"the file is over the limit of {max_bytes:,} bytes (see --max-bytes)"
    return ImageError(message, "too_large")
