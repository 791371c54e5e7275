"""ONNX's `Image.*` metadata, which Windows ML and Azure Custom Vision models carry."""

from infer_cli.errors import Error
from infer_cli.preprocess import ConvertColor, Normalize, Rescale, Resize
from infer_cli.preprocess.builtin import PILLOW_DECODE
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.support.notes import note

ORIGIN = "the model's Image.* metadata"

_FORMATS = {"rgb8": None, "gray8": "gray", "bgr8": "bgr", "rgba8": "rgba", "bgra8": "bgra"}
_RANGES: dict[str, list[Transform]] = {
    "nominalrange_0_255": [],
    "normalized_0_1": [Normalize([0], [255])],
    "normalized_1_1": [Normalize([127.5], [127.5])],
    "nominalrange_16_235": [Rescale(219 / 255, 16)],
}


def recipe(model: ModelBundle) -> Recipe | None:
    metadata = {key.lower(): value.strip().lower() for key, value in model.metadata.items()}
    pixel_format = metadata.get("image.bitmappixelformat")
    pixel_range = metadata.get("image.nominalpixelrange")
    if pixel_format is None and pixel_range is None:
        return None
    if pixel_format not in (None, *_FORMATS) or pixel_range not in (None, *_RANGES):
        raise Error(f"unknown pixel format or range ({pixel_format}, {pixel_range})")
    if metadata.get("image.colorspacegamma") == "linear":
        note("the model declares linear gamma; like Microsoft's samples, we feed sRGB values")
    # As Microsoft's sample does: stretch with Pillow's default filter, and assume 0 to 1.
    steps: list[Transform] = [Resize(model.input.size, "pillow-bicubic")]
    if order := _FORMATS[pixel_format or "rgb8"]:
        steps.append(ConvertColor(order))
    return Recipe(PILLOW_DECODE, (*steps, *_RANGES[pixel_range or "normalized_0_1"]), ORIGIN)
