"""timm's config.json."""

import math
from typing import Any

from infer_cli.errors import Error
from infer_cli.preprocess import CenterCrop, ConvertColor, Resize
from infer_cli.preprocess.builtin import IMAGENET_MEAN, IMAGENET_STD, PILLOW_DECODE, normalize
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import IMAGENET_CLASSES, Labels, imagenet
from infer_cli.spec.labels.files import labels_from

ORIGIN = "timm's config.json"


def _settings(model: ModelBundle) -> tuple[dict[str, Any], str]:
    """Return timm's settings, or {} if the config is not timm's, and the config's name."""
    config, origin = model.json("config.json")
    if "pretrained_cfg" not in config and not {"architecture", "input_size"} <= set(config):
        return {}, origin
    merged = (config.get("pretrained_cfg") or {}) | config  # Old files have no inner table.
    return {key: value for key, value in merged.items() if value is not None}, origin


def recipe(model: ModelBundle) -> Recipe | None:
    settings, origin = _settings(model)
    if not settings:
        return None
    trained = tuple(settings.get("input_size", (3, 224, 224))[-2:])
    size = model.input.fixed_size or (trained[0], trained[1])
    crop_pct = settings.get("crop_pct") or 0.875
    if size != trained and size == tuple(settings.get("test_input_size", ())[-2:]):
        crop_pct = settings.get("test_crop_pct") or crop_pct
    scaled = (math.floor(size[0] / crop_pct), math.floor(size[1] / crop_pct))
    filter = f"pillow-{settings.get('interpolation', 'bicubic')}"
    mean, std = settings.get("mean", IMAGENET_MEAN), settings.get("std", IMAGENET_STD)
    steps: list[Transform] = []
    if model.input.channels == 1:
        steps.append(ConvertColor("gray"))
        mean, std = ([sum(values) / len(values)] for values in (mean, std))
    crop = CenterCrop(size, "torchvision")
    match settings.get("crop_mode", "center"):
        case "center" if scaled[0] == scaled[1]:
            steps += [Resize(scaled[0], filter, "torchvision"), crop]
        case "center":
            steps += [Resize(scaled, filter, "timm", "cover"), crop]
        case "squash":
            steps += [Resize(scaled, filter), crop]
        case "border":
            crop = CenterCrop(size, "torchvision", [round(255 * level) for level in mean])
            steps += [Resize(scaled, filter, "timm", "contain"), crop]
        case other:
            raise Error(f"{origin} has the unknown crop_mode {other!r}")
    return Recipe(PILLOW_DECODE, (*steps, normalize(mean, std)), origin)


def labels(model: ModelBundle) -> Labels | None:
    settings, origin = _settings(model)
    names = settings.get("label_names") or settings.get("labels")
    if isinstance(names, dict):  # timm writes a map when some classes have no name.
        count = settings.get("num_classes") or max(map(int, names)) + 1
        names = [names.get(str(index), str(index)) for index in range(count)]
    if names:
        descriptions = settings.get("label_descriptions") or {}
        parsed = labels_from(names, origin)
        described = [str(descriptions.get(key, name)) for key, name in zip(names, parsed.names)]
        return Labels(described, origin, parsed.synsets)
    if settings.get("num_classes") == IMAGENET_CLASSES and "in1k" in settings.get("tag", ""):
        return imagenet(f"ImageNet-1k, by the tag in {origin}")
    return None
