"""The small copies of the images that the page holds."""

import base64
import io
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image

from infer_cli.errors import ImageError
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.geometry import Resize
from infer_cli.sources.fetched import in_memory
from infer_cli.sources.source import Source
from infer_cli.support.cpus import usable_cpus

_QUALITY = 65


def pictures_of(
    sources: Iterable[Source], sides: Iterable[int], decode: Decode
) -> Iterator[str | None]:
    """Yield each image as a JPEG in base64 with that longer side, or None if it is unreadable."""
    pending = zip(in_memory(sources, decode.max_bytes), sides)
    with ThreadPoolExecutor(threads := usable_cpus()) as pool:
        while some := list(itertools.islice(pending, 8 * threads)):
            yield from pool.map(partial(_picture_of, decode=decode), *zip(*some))


def _picture_of(source: Source, side: int, decode: Decode) -> str | None:
    if not source.can_be_read_twice():
        return None
    resize = Resize(side, "pillow-bilinear", fit="contain")
    try:
        with source.open(decode.max_bytes) as content:
            pixels = Execute([decode, resize], shortcuts=True)(content)
    except ImageError:
        return None
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True)
    return base64.b64encode(data.getvalue()).decode()
