"""PaddleClas's inference YAML."""

import fnmatch
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from infer_cli.errors import Error
from infer_cli.preprocess import CenterCrop, ConvertColor, Decode, Resize
from infer_cli.preprocess.builtin import IMAGENET_MEAN, IMAGENET_STD, normalize
from infer_cli.preprocess.checks import as_list
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from, load_yaml, read_labels

ORIGIN = "PaddleClas's YAML"

_OPENCV_FILTERS = {"bilinear": "linear", "bicubic": "cubic"}
_YAML_NULLS = ("", "null", "None", "~")
_LARGEST_FILE = 8 << 20


def _config(model: ModelBundle) -> tuple[dict[str, Any], Path] | None:
    """Find PaddleClas's YAML beside the model, and return its content and its path."""
    stems = (model.stem, "inference", "inference_cls", "infer_cfg", "deploy", "config")
    names = [f"{stem}.{end}" for stem in stems for end in ("yml", "yaml")]
    others = fnmatch.filter(model.neighbours(), "*.y*ml")
    for path in model.beside(*names, *(others if len(others) == 1 else [])):
        if path.stat().st_size > _LARGEST_FILE:
            continue
        content = model.read_document(path)
        if re.search(r"^PreProcess\s*:", content, re.MULTILINE) and "transform_ops" in content:
            return load_yaml(content, str(path)), path
    return None


def recipe(model: ModelBundle) -> Recipe | None:
    if not (found := _config(model)):
        return None
    config, path = found
    steps: list[Transform] = []
    for operation in config["PreProcess"]["transform_ops"]:
        ((name, settings),) = operation.items()
        settings = settings if isinstance(settings, dict) else {}
        steps += _steps(name, {k: v for k, v in settings.items() if v not in _YAML_NULLS})
    return Recipe(Decode(), tuple(steps), str(path))


def _steps(name: str, settings: dict[str, Any]) -> list[Transform]:
    match name:
        case "ResizeImage":
            filter = settings.get("interpolation", "bilinear").lower()
            if settings.get("backend", "cv2").lower() == "pil":
                filter = f"pillow-{filter}"
            filter = _OPENCV_FILTERS.get(filter, filter)
            if int(settings.get("resize_short", 0)) > 0:
                return [Resize(int(settings["resize_short"]), filter, "paddle")]
            return [Resize(_size(settings["size"]), filter)]
        case "CropImage":
            return [CenterCrop(_size(settings["size"]))]
        case "NormalizeImage" if settings.get("channel_num", "3") == "3":
            # PaddleClas evaluates the scale as Python. It is always a number or a fraction.
            above, _, below = settings.get("scale", "1/255").partition("/")
            mean = map(float, settings.get("mean", IMAGENET_MEAN))
            std = map(float, settings.get("std", IMAGENET_STD))
            return [normalize(mean, std, float(below or 1) / float(above))]
        case "DecodeImage":
            return [ConvertColor("bgr")] if settings.get("to_rgb", "").lower() == "false" else []
        case "ToCHWImage":
            return []
    raise Error(f"its step {name} {settings} is not supported")


def _size(value: Any) -> tuple[int, int]:
    sides = [int(side) for side in as_list(value)]
    return sides[-1], sides[0]  # PaddleClas writes the width first.


def labels(model: ModelBundle) -> Labels | None:
    if not (found := _config(model)):
        return None
    config, path = found
    topk = (config.get("PostProcess") or {}).get("Topk") or {}
    if topk.get("label_list"):
        return labels_from(topk["label_list"], str(path))
    if (location := topk.get("class_id_map_file", "")) not in _YAML_NULLS:
        # The path is relative to wherever PaddleClas was run, so look for the bare name too.
        for name in (location, PureWindowsPath(location).name):
            if file := model.named_by(path, name):
                return read_labels(file, model.encoding)
    return None
