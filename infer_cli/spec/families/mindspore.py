"""The dataset operations that `mindspore.export(..., dataset=...)` embeds in a MindIR file."""

import json
from typing import Any

from infer_cli.errors import Error
from infer_cli.preprocess import geometry, values
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.recipe import GeometricTransform, Recipe, Transform
from infer_cli.spec.families.bundle import ModelBundle

ORIGIN = "the preprocessing embedded in the MindIR file"

_FILTERS = ("linear", "nearest", "cubic", "area", "pillow-bicubic")


def recipe(model: ModelBundle) -> Recipe | None:
    steps: list[Transform] = []
    operations = _image_operations(json.loads(model.metadata.get("mindspore.preprocess", "[]")))
    for operation in operations:
        steps += _steps(operation, steps)
    # Without a resize, crop or pad, the images had the right size to begin with.
    if not any(isinstance(step, GeometricTransform) for step in steps):
        steps.insert(0, geometry.Resize(model.input.size))
    return Recipe(Decode(), tuple(steps), ORIGIN) if operations else None


def _image_operations(maps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the operations on the image column, in order. Other columns have some too."""
    columns: dict[str, list[dict[str, Any]]] = {}
    for entry in maps:
        source = "".join(entry["input_columns"][:1]) or "image"
        chain = columns.pop(source, []) + entry["operations"]
        columns["".join(entry["output_columns"][:1]) or source] = chain
    for chain in columns.values():
        if any(step["tensor_op_name"] not in ("TypeCast", "OneHot") for step in chain):
            return chain
    return columns.get("image", [])


def _steps(operation: dict[str, Any], before: list[Transform]) -> list[Transform]:
    """Translate one operation. `before` is the steps so far, into which it may insert."""
    name, parameters = operation["tensor_op_name"], operation["tensor_op_params"] or {}
    channels_first = values.HWC2CHW() in before
    match name:
        case "Decode":
            return [] if parameters.get("rgb", True) else [values.ConvertColor("bgr")]
        case "Resize":
            return [geometry.Resize(parameters["size"], _FILTERS[parameters["interpolation"]])]
        case "CenterCrop":
            return [geometry.CenterCrop(parameters["size"])]
        case "Crop":
            left, top = parameters["coordinates"]  # The other way round from Python's argument.
            return [geometry.Crop(top, left, parameters["size"])]
        case "Pad" if parameters["padding_mode"] == 0:
            left, top, right, bottom = (parameters["padding"] * 4)[:4]
            return [geometry.Pad(top, bottom, left, right, parameters["fill_value"])]
        case "RgbToBgr" | "SwapRedBlue":
            return [values.ConvertColor("bgr")]
        case "HwcToChw":
            return [values.HWC2CHW()]
        case "ToTensor":
            return [values.Normalize([0], [255]), values.HWC2CHW()]
        case "Compose":
            return [step for inner in parameters["transforms"] for step in _steps(inner, before)]
        case "Rescale":
            step: Transform = values.Rescale(parameters["rescale"], parameters["shift"])
        case "Normalize" if parameters.get("is_hwc", True) != channels_first:
            step = values.Normalize(parameters["mean"], parameters["std"])
        case "TypeCast":
            step = values.TypeCast(parameters["data_type"])
        case _:
            kind = "random, as for training" if name.startswith("Random") else "not supported"
            raise Error(f"its step {name} {parameters} is {kind}")
    if channels_first:  # Our steps take channels last, so this one goes before the HWC2CHW.
        before.insert(before.index(values.HWC2CHW()), step)
        return []
    return [step]
