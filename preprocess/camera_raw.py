"""Camera RAW files, through rawpy: the preview that the camera made, or else the sensor's data."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO, cast

from PIL import Image

from infer_cli.errors import ImageError, install_hint
from infer_cli.preprocess import orientations
from infer_cli.preprocess.checks import Size

BYTES_PER_PIXEL = 16  # While it is developed.
_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}  # EXIF's, by LibRaw's `flip`.


class RawFile:
    """`target` gives the size that the upright picture is about to be resized to."""

    def __init__(self, raw: Any, target: Callable[[Size], Size] | None) -> None:
        self._raw = raw
        self.width, self.height = raw.sizes.width, raw.sizes.height
        self.orientation = _ORIENTATIONS.get(raw.sizes.flip, 1)
        upright = (self.width, self.height) if self.orientation > 4 else (self.height, self.width)
        # Without a target, a preview has to be about as good as the picture itself.
        self._least = sorted(target(upright) if target else (side // 2 for side in upright))
        self._may_halve = target is not None and self._is_enough(self.width // 2, self.height // 2)

    def preview(self) -> tuple[bytes | Image.Image, int] | None:
        """Return the preview and its orientation, if it has one that is large enough."""
        import rawpy

        with suppress(rawpy.LibRawError, OSError, SyntaxError):
            thumb = self._raw.extract_thumb()
            is_jpeg = thumb.format == rawpy.ThumbFormat.JPEG
            image = (
                Image.open(io.BytesIO(thumb.data), formats=["JPEG"])
                if is_jpeg
                else Image.fromarray(thumb.data)
            )
            if self._is_enough(*image.size):
                return thumb.data if is_jpeg else image, self._orientation_of(image)
        return None

    def developed(self) -> Image.Image:
        """Return the sensor's data as a picture in sRGB, not yet turned upright."""
        settings = {"use_camera_wb": True, "half_size": self._may_halve, "user_flip": 0}
        return Image.fromarray(self._raw.postprocess(**settings))

    def _is_enough(self, width: int, height: int) -> bool:
        return all(have >= need for have, need in zip(sorted((width, height)), self._least))

    def _orientation_of(self, preview: Image.Image) -> int:
        """Most previews lie as the sensor does. Some are turned already, or say how to be."""
        if (preview.width > preview.height) != (self.width > self.height) and self.orientation > 4:
            return 1
        return self.orientation if self.orientation != 1 else orientations.of(preview)


@contextmanager
def opened(file: IO[bytes], target: Callable[[Size], Size] | None) -> Iterator[RawFile]:
    try:
        import rawpy
    except ImportError:
        problem = f"a camera RAW file, which needs the raw extra: {install_hint('raw')}"
        raise ImageError(problem, "not_an_image") from None
    file.seek(0)
    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(cast(BinaryIO, file))
            yield RawFile(raw, target)
    except rawpy.LibRawFileUnsupportedError:
        problem = "a camera RAW file that is damaged, or of a camera that LibRaw does not know"
        raise ImageError(problem, "not_an_image") from None
    except rawpy.LibRawError:
        raise ImageError("a camera RAW file that is cut short or damaged", "damaged") from None
