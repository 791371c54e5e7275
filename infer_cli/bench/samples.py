"""The images to measure on."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from infer_cli.errors import Error, ImageError
from infer_cli.sources import reading
from infer_cli.sources.finder import Source, Sources
from infer_cli.spec.spec import Spec

_MOST = 256


def readable(spec: Spec, sources: Sources, on_failure: Callable[[str, str], None]) -> list[Source]:
    """The first few that can be classified. This also brings them into the system's cache."""
    kept = []
    for source in itertools.islice(filter(None, sources), _MOST):
        if isinstance(outcome := reading.tensor_of_file(spec, source), ImageError):
            on_failure(source.path, str(outcome))
        else:
            kept.append(source)
    if not kept:
        raise Error("none of the images can be read")
    return kept


def made_up(folder: Path) -> Sources:
    """JPEGs with the size and about the detail of a photograph on the web."""
    random = np.random.default_rng(0)
    for number in range(8):
        layers = (random.normal(0, 24, (375 // n, 500 // n, 3)) + 128 for n in (2, 8, 48))
        pictures = (Image.fromarray(layer.astype(np.uint8)).resize((500, 375)) for layer in layers)
        pixels = np.sum([np.asarray(picture, np.int16) - 128 for picture in pictures], 0) + 128
        path = folder / f"{number}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
        yield Source(str(path))
