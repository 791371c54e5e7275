"""Ultralytics' ONNX metadata. Every value is Python's str() of the object."""

import re

from infer_cli.preprocess.builtin import PILLOW_DECODE, builtin, imagenet_normalize
from infer_cli.preprocess.geometry import CenterCrop, Resize
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import parse_labels

ORIGIN = "the model's Ultralytics metadata"


def recipe(model: ModelBundle) -> Recipe | None:
    metadata, image = model.metadata, model.input
    if metadata.get("task") == "classify":
        sides = [int(side) for side in re.findall(r"\d+", metadata.get("imgsz", ""))] or image.size
        size = image.fixed_size or (sides[0], sides[-1])
        return Recipe(PILLOW_DECODE, builtin("ultralytics", size, image.channels).steps, ORIGIN)
    if {"stride", "names"} <= set(metadata) and "task" not in metadata and image.channels == 3:
        # YOLOv5 crops the middle square and then resizes it, which this nearly equals.
        geometry = (Resize(image.size, "linear", "torchvision", "cover"), CenterCrop(image.size))
        steps = (*geometry, imagenet_normalize())
        return Recipe(PILLOW_DECODE, steps, "YOLOv5's convention", guessed=True)
    return None


def labels(model: ModelBundle) -> Labels | None:
    names = model.metadata.get("names")
    return parse_labels(names, ORIGIN) if names else None
