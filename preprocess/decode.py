"""Decoding a file into the picture that a viewer shows, or into its stored pixels."""

import io
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess import color, jpeg_end, jpeg_segments, jpeg_strict, readers, sniff
from infer_cli.preprocess.budget import Budget, return_large_blocks
from infer_cli.preprocess.checks import Size, as_list, one_of, set_fields, whole_number
from infer_cli.preprocess.picture import Picture
from infer_cli.support.arrays import Array

Encoded = bytes | bytearray | memoryview | Array | IO[bytes]
"""A file's contents, or the file itself: open, binary and seekable."""

# Always borrowed from in this order, so that two threads cannot wait for each other.
_FILE_MEMORY = Budget(256 << 20)
_PIXEL_MEMORY = Budget(1 << 30)
_UNBUDGETED_BYTES = 4 << 20
_LARGE_PICTURE_BYTES = 32 << 20

# Formats whose libraries keep buffers of their own beside Pillow's.
_BYTES_PER_PIXEL = {"WEBP": 20, "AVIF": 24, "HEIF": 24, "JPEG2000": 28}
_TRANSPOSES = {  # What makes a picture of each EXIF orientation upright.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Decode:
    """Turn a file's bytes into a height x width x 3 array of 8-bit RGB.

    By default that is what a viewer shows: upright, in sRGB, with transparency over
    `background`. With `exact` it is the stored pixels, as training frameworks decode them.
    `cmyk` is how CMYK without a profile is rounded: `floor` as MindSpore, `round` as Pillow.
    """

    exact: bool = False
    background: Sequence[int] = (255, 255, 255)
    cmyk: str = "floor"
    max_pixels: int = 300_000_000
    max_bytes: int = 1 << 30

    def __post_init__(self) -> None:
        if not isinstance(self.exact, bool):
            raise Error(f"exact must be true or false, not {self.exact!r}")
        levels = tuple(whole_number("background", n, most=255) for n in as_list(self.background))
        if len(levels) != 3:
            raise Error(f"background must be red, green and blue, not {self.background!r}")
        set_fields(self, background=levels)
        one_of("cmyk", self.cmyk, ("floor", "round"))
        whole_number("max_pixels", self.max_pixels, 1, 2**63)
        whole_number("max_bytes", self.max_bytes, 1, 2**63)

    def __call__(self, data: Encoded | Image.Image) -> Array:
        with self.open_picture(data, None) as picture:
            return np.array(picture.pixels(picture.image))

    @contextmanager
    def open_picture(
        self, data: Encoded | Image.Image, target: Callable[[Size], Size] | None
    ) -> Iterator[Picture]:
        """Decode, holding the picture's share of the memory budget until the caller is done.

        `target` gives the size that the picture is about to be resized to, and allows shortcuts.
        """
        if isinstance(data, Image.Image):
            with ExitStack() as cleanup:
                yield _FileDecoder(self, io.BytesIO(), 0, "", target, cleanup).from_image(data)
            return
        file = _as_file(data)
        if (file_size := file.seek(0, io.SEEK_END)) > self.max_bytes:
            raise sniff.file_too_large(self.max_bytes)
        file.seek(0)
        name = sniff.image_format(file.read(sniff.HEAD_BYTES))
        file.seek(0)
        with ExitStack() as cleanup:
            if file_size > _UNBUDGETED_BYTES:
                cleanup.enter_context(_FILE_MEMORY.borrow(file_size))
            try:
                picture = _FileDecoder(self, file, file_size, name, target, cleanup).decode()
            except Error:
                raise
            except Exception as error:  # Decoders raise all sorts of things on damaged data.
                raise _to_image_error(error, name, file, file_size) from error
            try:
                yield picture
            finally:
                picture.image.im = None  # type: ignore[assignment]  # Free it within the budget.


def loaded_copy(image: Image.Image) -> Image.Image:
    """Copy a caller's PIL image, with its colour profile and orientation, for `Decode`."""
    if not image.width or not image.height:
        raise ImageError("the image has no pixels", "empty")
    try:
        is_png = image.format == "PNG" and isinstance(image, ImageFile.ImageFile)
        rawmode = image.tile[0].args if is_png and image.tile else None  # type: ignore[attr-defined]
        image.load()
        copy = color.grey_to_8_bits(image).copy()  # In this order: a copy has no TIFF tags.
        copy.info = dict(image.info)
        copy.getexif()[readers.ORIENTATION] = _orientation(image)
        _rescale_png_transparency(copy, rawmode)
    except Exception as error:  # Decoders raise all sorts of things on damaged data.
        raise _to_image_error(error, image.format or "image", io.BytesIO(), 1) from error
    return copy


def _as_file(data: Encoded) -> IO[bytes]:
    if isinstance(data, bytes | bytearray | memoryview):
        return io.BytesIO(data)
    if isinstance(data, np.ndarray):
        if data.ndim == 1 and data.dtype == np.uint8:
            return io.BytesIO(data.tobytes())
    elif hasattr(data, "seek") and not isinstance(data, io.TextIOBase):
        return data
    hint = "pass Path(name).read_bytes()"
    raise Error(f"Decode takes a file's bytes, not {type(data).__name__}", hint=hint)


@dataclass
class _FileDecoder:
    """Decodes one file. The memory that it borrows from the budgets is returned by `cleanup`."""

    settings: Decode
    file: IO[bytes]
    file_size: int
    format: str
    target: Callable[[Size], Size] | None
    cleanup: ExitStack
    scale: int = 1  # A JPEG may be decoded at 1 / `scale` of its size.

    def decode(self) -> Picture:
        if self.format == "JPEG":
            return self._decode_jpeg()
        if self.format == "JXL":
            return self._load(readers.open_jxl(self.file))
        try:
            image = self._open(self.file)
        except SyntaxError:
            if self.format != "TIFF":
                raise
            return self._load(readers.open_tiff(self.file, self.file_size))
        except OSError:
            if self.format != "BMP" or not (opened := readers.open_bitfields(self.file)):
                raise
            return self._load(opened)
        is_deep = image.mode[0] in "IF"
        self._reserve(*image.size, _BYTES_PER_PIXEL.get(self.format, 20 if is_deep else 14))
        if self.format == "PNG":
            _rescale_png_transparency(image, image.tile[0].args if image.tile else None)
        applied = _orientation(image) if self.format == "TIFF" else 1
        image.load()
        if self.format != "TIFF":
            return self._finish(image, _orientation(image))
        # Pillow has turned the TIFF already, so the stored pixels need the opposite turn.
        return self._finish(image, 1, undo={6: 8, 8: 6}.get(applied, applied))

    def from_image(self, image: Image.Image) -> Picture:
        """Treat an image that is decoded already as a viewer would treat its file."""
        self._reserve(*image.size, 14)
        return self._finish(image, _orientation(image))

    def _load(self, opened: readers.OpenedImage) -> Picture:
        self._reserve(opened.width, opened.height, opened.bytes_per_pixel)
        image = opened.load()
        return self._finish(image, _orientation(image))

    def _open(self, file: IO[bytes]) -> ImageFile.ImageFile:
        return readers.open_with_pillow(file, self.format, self.settings.max_pixels)

    def _reserve(self, width: int, height: int, bytes_per_pixel: float) -> None:
        """Refuse a picture that is too large, and wait until there is memory for any other."""
        if width * height > (limit := self.settings.max_pixels):
            message = f"{width} x {height} pixels is over the limit of {limit:,} (see --max-pixels)"
            raise ImageError(message, "too_large")
        readers.allow_pixels(width * height)
        if (cost := int(width * height * bytes_per_pixel)) > _UNBUDGETED_BYTES:
            self.cleanup.enter_context(_PIXEL_MEMORY.borrow(cost))
        if cost > _LARGE_PICTURE_BYTES:
            return_large_blocks()

    def _decode_jpeg(self) -> Picture:
        header, data = self._open(self.file), self._read_all()
        (width, height), orientation = header.size, _orientation(header)
        if self.target:
            full = (width, height) if orientation > 4 else (height, width)
            ratio = min(side // wanted for side, wanted in zip(full, self.target(full)))
            self.scale = next((scale for scale in (8, 4, 2) if 2 * scale <= ratio), 1)
        if self.scale > 1 and jpeg_segments.is_lossless(data):
            self.scale = 1
        coefficients = 8 if "progressive" in header.info else 0  # All are kept, at any scale.
        self._reserve(width, height, 14 / self.scale**2 + coefficients)
        image = jpeg_strict.decode(data, header, self.scale) or self._decode_odd_jpeg(header, data)
        return self._finish(image, orientation, full=(height, width))

    def _decode_odd_jpeg(self, image: ImageFile.ImageFile, data: bytes) -> Image.Image:
        """Have Pillow decode a JPEG that the strict decoder turned down, unless it is damaged."""
        jpeg_strict.check_picture_data(data)
        try:
            self._load_jpeg(image)
        except OSError as error:
            if "truncated" not in str(error) and data.endswith(jpeg_segments.END):
                raise
            if not jpeg_end.is_whole(data):
                raise EOFError from error
            image = self._open(io.BytesIO(data + jpeg_segments.END))
            self._load_jpeg(image)
        else:
            # Flat mid-grey in the last corner is how libjpeg shows data that never came.
            is_grey = image.getpixel((-1, -1)) in (128, (128, 128, 128))
            if is_grey and not jpeg_end.is_whole(data[: data.rfind(jpeg_segments.END)] or data):
                raise EOFError
        return image

    def _load_jpeg(self, image: ImageFile.ImageFile) -> None:
        if self.scale > 1:
            image.draft(None, (image.width // self.scale, image.height // self.scale))
        # In one piece: that takes the GIL only once, and arithmetic coding cannot pause for more.
        image.decodermaxblock = self.file_size + len(jpeg_segments.END)
        image.load()

    def _read_all(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    def _finish(
        self, image: Image.Image, orientation: int, undo: int = 1, full: Size | None = None
    ) -> Picture:
        """Convert the colours and turn the picture upright, or for `exact`, turn it by `undo`.

        `full` is the size of a JPEG before it was reduced by `scale`.
        """
        settings, scale, profile = self.settings, self.scale, image.info.get("icc_profile")
        height, width = full or (image.height, image.width)
        image, alpha = color.split_alpha(color.grey_to_8_bits(image))
        if settings.exact:
            orientation, profile, alpha = undo, None, None
        to_srgb = color.to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
        if to_srgb and (self.target is None or alpha or image.mode == "CMYK"):
            image, to_srgb = to_srgb(image), None
        if image.mode == "CMYK":
            image = color.cmyk_to_rgb(image, settings.cmyk)
        if alpha:
            image = color.composite(image, alpha, tuple(settings.background))
        if orientation in _TRANSPOSES:
            image = image.transpose(_TRANSPOSES[orientation])
            height, width = (width, height) if orientation > 4 else (height, width)
        # Turning can bring a reduced JPEG's partial last pixel to the front.
        left = image.width - width / scale if orientation in (2, 3, 6, 7) else 0
        top = image.height - height / scale if orientation in (3, 4, 7, 8) else 0
        extent = (left, top, left + width / scale, top + height / scale)
        return Picture(image, (height, width), extent, self.target is not None, to_srgb)


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(readers.ORIENTATION)
    except Exception:  # A viewer shows a picture with a damaged EXIF block as it is stored.
        return 1
    return value if isinstance(value, int) and value in _TRANSPOSES else 1


def _rescale_png_transparency(image: Image.Image, rawmode: object) -> None:
    """Put a PNG's transparent colour on the 8-bit scale that Pillow gives its pixels."""
    key = image.info.get("transparency")
    if rawmode == "RGB;16B" and isinstance(key, tuple):
        image.info["transparency"] = tuple(level >> 8 for level in key)
    elif rawmode in ("L;2", "L;4") and isinstance(key, int) and key < 16:
        image.info["transparency"] = key * (85 if rawmode == "L;2" else 17)


def _to_image_error(error: Exception, name: str, file: IO[bytes], file_size: int) -> ImageError:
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
