"""Models from Google's Teachable Machine, converted from its Keras or TensorFlow.js export."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infer_cli.preprocess.builtin import builtin
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.families.bundle import InvalidDocument, ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from

ORIGIN = "Teachable Machine's metadata.json"


def _metadata(model: ModelBundle) -> tuple[dict[str, Any], str]:
    with suppress(InvalidDocument):  # Many other tools write a file of this name.
        document, origin = model.json("metadata.json")
        if "tmVersion" in document:
            return document, origin
    return {}, ORIGIN


def recipe(model: ModelBundle) -> Recipe | None:
    document, origin = _metadata(model)
    if not document:
        return None
    size = model.input.size_or((document.get("imageSize", 224),) * 2)
    return replace(builtin("teachable-machine", size, model.input.channels), origin=origin)


def labels(model: ModelBundle) -> Labels | None:
    document, origin = _metadata(model)
    if not document.get("labels") or any(model.beside("labels.txt")):  # People edit that one.
        return None
    return labels_from(document["labels"], origin)


def looks_like_one(model: ModelBundle) -> bool:
    """The Keras export has no metadata, only a labels.txt whose lines are numbered from 0."""
    image = model.input
    shapes = ((224, 224, 3), (96, 96, 1))  # Its standard models, and those for microcontrollers.
    if not image.channels_last or image.sample_shape not in shapes:
        return False
    path = next(model.beside("labels.txt"), None)
    lines = path.read_bytes().strip().splitlines() if path else []
    numbered = all(re.match(rb"\W*%d \S" % number, line) for number, line in enumerate(lines))
    return numbered and 2 <= len(lines) < 1000  # ImageNet's lists are often numbered too.
