"""The images to measure on."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from infer_cli.errors import Error, ImageError
from infer_cli.sources.fetched import in_memory
from infer_cli.sources.file import FileSource
from infer_cli.sources.source import Source, Sources
from infer_cli.spec.spec import Spec

_MOST_IMAGES = 256


def readable(spec: Spec, sources: Sources, on_failure: Callable[[str, str], None]) -> list[Source]:
    """Return the first sources that can be decoded. This also warms the system's file cache."""
    kept = []
    first = itertools.islice(filter(None, sources), _MOST_IMAGES)
    for source in in_memory(first, spec.recipe.decode.max_bytes):
        if isinstance(outcome := source.to_repeatable_sample(spec.preprocessor), ImageError):
            on_failure(source.name, str(outcome))
        else:
            kept.append(source)
    if not kept:
        raise Error("none of the images can be read")
    return kept


def synthetic_jpegs(folder: Path) -> Sources:
    """Write JPEGs with the size and about the detail of a photograph on the web."""
    random = np.random.default_rng(0)
    for number in range(8):
        layers = (random.normal(0, 24, (375 // n, 500 // n, 3)) + 128 for n in (2, 8, 48))
        pictures = (Image.fromarray(layer.astype(np.uint8)).resize((500, 375)) for layer in layers)
        pixels = np.sum([np.asarray(picture, np.int16) - 128 for picture in pictures], 0) + 128
        path = folder / f"{number}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
        yield FileSource(str(path))
