"""Images that a program holds in memory: a file's bytes, a PIL image or an array."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from PIL import Image

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess.pil_images import loaded_copy, undecoded_file
from infer_cli.sources.source import BytesSource, FailedSource, Source
from infer_cli.support.arrays import Array


class PixelSource(Source):
    """An image that is decoded already."""

    def __init__(self, name: str, image: Image.Image) -> None:
        super().__init__(name)
        self.image = image

    def open(self, max_bytes: int) -> AbstractContextManager[Image.Image]:
        return nullcontext(self.image)

    def can_be_read_twice(self) -> bool:
        return True

    def for_another_process(self, max_bytes: int) -> None:
        return None

    def loaded(self, max_bytes: int) -> Source:
        return self


def is_one_image(value: object) -> bool:
    """Whether an iterable is a single image rather than several. A 4-D array is a stack of them."""
    if isinstance(value, np.ndarray):
        return value.ndim < 4 and value.dtype.kind not in "OU"
    return isinstance(value, bytes | bytearray | memoryview)


def source_for(image: object) -> Source:
    """Wrap a copy of the image, so that the caller is free to close it or to reuse its buffer."""
    if isinstance(image, bytes | bytearray | memoryview):
        return BytesSource("<bytes>", data=bytes(image))
    if not isinstance(image, Image.Image | np.ndarray):
        message = f"an image is a path, bytes, a PIL image or an array, not {type(image).__name__}"
        raise Error(message)
    name = "<array>" if isinstance(image, np.ndarray) else "<image>"
    try:
        if isinstance(image, np.ndarray):
            return PixelSource(name, _from_array(image))
        if data := undecoded_file(image):
            return BytesSource(name, data=data)
        return PixelSource(name, loaded_copy(image))
    except ImageError as error:
        return FailedSource(BytesSource(name, data=b""), error)


def memory_used(source: Source) -> int:
    if isinstance(source, PixelSource):
        return 4 * source.image.width * source.image.height
    return len(source.data) if isinstance(source, BytesSource) else 0


def _from_array(array: Array) -> Image.Image:
    pixels = array[:, :, 0] if array.shape[2:] == (1,) else array
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)]:
        raise ImageError(
            "an image is a uint8 array of height x width x 1, 3 or 4 channels, "
            f"not a {array.dtype} array of shape {array.shape}",
            "not_an_image",
        )
    return loaded_copy(Image.fromarray(pixels))
