"""Decoding a file into the picture that a viewer shows, or into its stored pixels."""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess import (
    color,
    deep_formats,
    jpeg_end,
    jpeg_segments,
    jpeg_strict,
    orientations,
    pil_images,
    png_chunks,
    readers,
    sniff,
    tiff_pages,
)
from infer_cli.preprocess.budget import BUDGETS, return_large_blocks
from infer_cli.preprocess.checks import (
    Size,
    as_list,
    finite_number,
    one_of,
    set_fields,
    whole_number,
)
from infer_cli.preprocess.depth import Depth, DepthReducer, is_deep_grey
from infer_cli.preprocess.failures import to_image_error
from infer_cli.preprocess.picture import Picture
from infer_cli.support.arrays import Array

Encoded = bytes | bytearray | memoryview | Array | IO[bytes]
"""A file's contents, or the file itself: open, binary and seekable."""

_UNBUDGETED_BYTES = 4 << 20
_LARGE_PICTURE_BYTES = 32 << 20

# Formats whose libraries keep buffers of their own beside Pillow's.
_BYTES_PER_PIXEL = {"WEBP": 20, "AVIF": 24, "HEIF": 24, "JPEG2000": 28}


@dataclass(frozen=True)
class Decode:
    """Turn a file's bytes into a height x width x 3 array of 8-bit RGB.

    By default that is what a viewer shows: upright, in sRGB, with transparency over
    `background`. With `exact` it is the stored pixels, as training frameworks decode them.
    `cmyk` is how CMYK without a profile is rounded: `floor` as MindSpore, `round` as Pillow.
    `max_value` is the value that means white in samples of more than 8 bits, such as 4095.
    """

    exact: bool = False
    background: Sequence[int] = (255, 255, 255)
    cmyk: str = "floor"
    max_pixels: int = 300_000_000
    max_bytes: int = 1 << 30
    max_value: float | None = None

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
        if self.max_value is not None:
            if (white := finite_number("max_value", self.max_value)) <= 0:
                raise Error(f"max_value must be above 0, not {self.max_value!r}")
            set_fields(self, max_value=int(white) if white.is_integer() else white)

    @cached_property
    def _reducer(self) -> DepthReducer:
        return DepthReducer(self.max_value)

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
            if (content := pil_images.undecoded_file(data)) is None:
                with ExitStack() as cleanup:
                    yield _FileDecoder(self, io.BytesIO(), 0, "", target, cleanup).from_image(data)
                return
            data = content
        file = _as_file(data)
        if (file_size := file.seek(0, io.SEEK_END)) > self.max_bytes:
            raise sniff.file_too_large(self.max_bytes)
        file.seek(0)
        name = sniff.image_format(file.read(sniff.HEAD_BYTES))
        file.seek(0)
        with ExitStack() as cleanup:
            if file_size > _UNBUDGETED_BYTES:
                cleanup.enter_context(BUDGETS["files"].borrow(file_size))
            try:
                picture = _FileDecoder(self, file, file_size, name, target, cleanup).decode()
            except Error:
                raise
            except Exception as error:  # Decoders raise all sorts of things on damaged data.
                raise to_image_error(error, name, file, file_size) from error
            try:
                yield picture
            finally:
                picture.image.im = None  # type: ignore[assignment]  # Free it within the budget.


def jpeg_scale(full: Size, resized: Size) -> int:
    """Return by how much a JPEG can shrink in decoding, and still be twice its resized size."""
    ratio = min(side // wanted for side, wanted in zip(full, resized))
    return next((scale for scale in (8, 4, 2) if 2 * scale <= ratio), 1)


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


@dataclass(eq=False, repr=False)
class _FileDecoder:
    """Decodes one file. The memory that it borrows from the budgets is returned by `cleanup`."""

    settings: Decode
    file: IO[bytes]
    file_size: int
    format: str
    target: Callable[[Size], Size] | None
    cleanup: ExitStack
    scale: int = 1  # A JPEG may be decoded at 1 / `scale` of its size.
    pixel_loan: ExitStack = field(default_factory=ExitStack)

    def decode(self) -> Picture:
        if self.format == "JPEG":
            return self._decode_jpeg()
        if self.format == sniff.CAMERA_RAW:
            return self._decode_raw()
        if self.format == "JXL":
            return self._load(readers.open_jxl(self.file, self.settings._reducer))
        if self.format == "TIFF":
            return self._decode_tiff()
        if self.format == "PNG":
            return self._decode_png()
        try:
            return self._decode_with_pillow()
        except OSError:
            if self.format != "BMP" or not (opened := readers.open_bitfields(self.file)):
                raise
            return self._load(opened)

    def from_image(self, image: Image.Image) -> Picture:
        """Treat an image that is decoded already as a viewer would treat its file."""
        self._reserve(*image.size, 14)
        if isinstance(image, ImageFile.ImageFile) or not (image.width and image.height):
            image = pil_images.loaded_copy(image)
        return self._finish(
            image, orientations.of(image), depth=image.info.get(pil_images.DEPTH_KEY)
        )

    def _decode_with_pillow(self) -> Picture:
        image = self._open(self.file)
        self._reserve_for(image)
        depth, reducer = deep_formats.depth_of(image, self.file), self.settings._reducer
        if self.format == "PNG":
            png_chunks.rescale_transparency(image, image.tile[0].args if image.tile else None)
        image.load()
        orientation = orientations.hidden_by_decoder(image, self.file) or orientations.of(image)
        if depth and deep_formats.needs_all_bits(image, depth, reducer):
            self._reserve(*image.size, 48)
            reduced = deep_formats.reduce_from_all_bits(image, self.file, depth, reducer)
            return self._finish(reduced, orientation)
        return self._finish(image, orientation, depth=depth)

    def _decode_png(self) -> Picture:
        try:
            return self._decode_with_pillow()
        except (SyntaxError, ValueError, IndexError, OSError, struct.error):
            position = self.file.tell()  # Where it failed tells a cut file from a damaged one.
            if not (cleaned := png_chunks.without_bad_metadata(self.file)):
                self.file.seek(position)
                raise
        self.file = cleaned
        return self._decode_with_pillow()

    def _decode_tiff(self) -> Picture:
        try:
            self.file, inherited = tiff_pages.full_picture(self.file)
        except tiff_pages.IsCameraRaw:
            return self._decode_raw()
        reducer, purpose = self.settings._reducer, "this TIFF is damaged, or it"
        try:
            image: Image.Image = (opened := self._open(self.file))
        except SyntaxError:
            pass
        else:
            self._reserve_for(image)
            depth, applied = deep_formats.depth_of(opened, self.file), orientations.of(image)
            image.load()
            if not (depth and deep_formats.needs_all_bits(image, depth, reducer)):
                image.info.setdefault("icc_profile", inherited.get("icc_profile"))
                # Pillow has turned the TIFF already, so the stored pixels need the opposite turn.
                undo = {6: 8, 8: 6}.get(applied, applied)
                return self._finish(image, inherited.get("orientation", 1), undo, depth=depth)
            purpose = "this TIFF's deep colour"
        page = readers.open_tiff(self.file, self.file_size, reducer, purpose)
        self._reserve(page.width, page.height, page.bytes_per_pixel)
        image = page.load()
        image.info["icc_profile"] = image.info["icc_profile"] or inherited.get("icc_profile")
        return self._finish(image, inherited.get("orientation") or orientations.of(image))

    def _decode_raw(self) -> Picture:
        from infer_cli.preprocess import camera_raw

        with camera_raw.opened(self.file, self.target) as raw:
            if preview := raw.preview():
                content, orientation = preview
                if isinstance(content, Image.Image):
                    return self._finish(content, orientation)
                with suppress(
                    OSError, EOFError, SyntaxError, ImageError
                ):  # The sensor's data may be sound.
                    self.file, self.file_size, self.format = (
                        io.BytesIO(content),
                        len(content),
                        "JPEG",
                    )
                    return self._decode_jpeg(orientation)
            self._reserve(raw.width, raw.height, camera_raw.BYTES_PER_PIXEL)
            self.scale = 1
            return self._finish(raw.developed(), raw.orientation)

    def _load(self, opened: readers.OpenedImage) -> Picture:
        self._reserve(opened.width, opened.height, opened.bytes_per_pixel)
        image = opened.load()
        return self._finish(image, orientations.of(image))

    def _open(self, file: IO[bytes]) -> ImageFile.ImageFile:
        return readers.open_with_pillow(file, self.format, self.settings.max_pixels)

    def _reserve_for(self, image: Image.Image) -> None:
        usual = 20 if is_deep_grey(image) else 14
        self._reserve(*image.size, _BYTES_PER_PIXEL.get(self.format, usual))

    def _reserve(self, width: int, height: int, bytes_per_pixel: float) -> None:
        """Refuse a picture that is too large, and wait until there is memory for any other."""
        if width * height > (limit := self.settings.max_pixels):
            message = f"{width} x {height} pixels is over the limit of {limit:,} (see --max-pixels)"
            raise ImageError(message, "too_large")
        readers.allow_pixels(width * height)
        self.pixel_loan.close()  # A second attempt must not wait for what the first one holds.
        if (cost := int(width * height * bytes_per_pixel)) > _UNBUDGETED_BYTES:
            self.cleanup.enter_context(self.pixel_loan).enter_context(
                BUDGETS["pixels"].borrow(cost)
            )
        if cost > _LARGE_PICTURE_BYTES:
            return_large_blocks()

    def _decode_jpeg(self, orientation: int | None = None) -> Picture:
        """`orientation` is for a JPEG that is part of another file."""
        try:
            header = self._open(self.file)
        except SyntaxError:
            position = self.file.tell()  # Where it failed tells a cut file from a damaged one.
            cleaned = jpeg_segments.without_short_metadata(self._read_all())
            self.file.seek(position)
            self.file = io.BytesIO(cleaned)
            header = self._open(self.file)
        data = self._read_all()
        (width, height), orientation = header.size, orientation or orientations.of(header)
        if self.target:
            full = (width, height) if orientation > 4 else (height, width)
            self.scale = jpeg_scale(full, self.target(full))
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
        self,
        image: Image.Image,
        orientation: int,
        undo: int = 1,
        full: Size | None = None,
        depth: Depth | None = None,
    ) -> Picture:
        """Convert the colours and turn the picture upright, or for `exact`, turn it by `undo`.

        `full` is the size of a JPEG before it was reduced by `scale`.
        """
        settings, scale, profile = self.settings, self.scale, image.info.get("icc_profile")
        height, width = full or (image.height, image.width)
        if is_deep_grey(image):
            image = settings._reducer.reduce_grey(image, depth or Depth())
        image, alpha = color.split_alpha(image)
        if settings.exact:
            orientation, profile, alpha = undo, None, None
        to_srgb = color.to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
        if to_srgb and (self.target is None or alpha or image.mode == "CMYK"):
            image, to_srgb = to_srgb(image), None
        if image.mode == "CMYK":
            image = color.cmyk_to_rgb(image, settings.cmyk)
        if alpha:
            image = color.composite(image, alpha, tuple(settings.background))
        if orientation in orientations.TRANSPOSES:
            image = image.transpose(orientations.TRANSPOSES[orientation])
            height, width = (width, height) if orientation > 4 else (height, width)
        # Turning can bring a reduced JPEG's partial last pixel to the front.
        left = image.width - width / scale if orientation in (2, 3, 6, 7) else 0
        top = image.height - height / scale if orientation in (3, 4, 7, 8) else 0
        extent = (left, top, left + width / scale, top + height / scale)
        return Picture(image, (height, width), extent, self.target is not None, to_srgb)
