"""Guessing the recipe of a model that declares none, from the clues in its graph."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from infer_cli.formats.folders import MODEL_CONFIG
from infer_cli.formats.graph import Graph
from infer_cli.formats.lite.facts import SOURCE
from infer_cli.models.configs import USUAL_PREPROCESSING
from infer_cli.preprocess.builtin import USUAL_SIZES, builtin
from infer_cli.preprocess.conventions import Convention
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.preprocess.values import ConvertColor, Normalize, Rescale
from infer_cli.spec.families import teachable_machine, timm
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.image_input import ImageInput

# The values that black and white have in each range.
_ENDS = {
    "0..255": (0, 255),
    "0..1": (0, 1),
    "-1..1": (-1, 1),
    "imagenet": (-2.118, 2.64),
    "minus-mean": (-123.68, 151.06),
}
_TENSORFLOW = "stretch,rgb,-1..1"  # What MobileNet, Inception and NASNet take.
_CAFFE_INPUT = re.compile(r"(gpu_0/)?data(_0)?")
_CAFFE_OUTPUT = re.compile(r"prob(_\d)?")


def builtin_for(name: str, image: ImageInput) -> Recipe:
    """Return a built-in recipe at the size that the model takes."""
    size = image.size_or(USUAL_SIZES[name]) if name in USUAL_SIZES else image.size
    return builtin(name, size, image.channels)


def guess_recipe(model: ModelBundle) -> tuple[Recipe, str | None]:
    """Return the likeliest recipe, and the clue that led to it if there was one."""
    usual = _usual_for_architecture(model)
    recipe, clue = (usual, None) if usual else _likeliest(model)
    return replace(recipe, guessed=True), clue


def _usual_for_architecture(model: ModelBundle) -> Recipe | None:
    """For weights that came with `--arch`, return the recipe of that network's pretrained ones."""
    if not (model.graph.arch and (config := model.metadata.get(USUAL_PREPROCESSING))):
        return None
    with_config = replace(model, graph=replace(model.graph, documents={MODEL_CONFIG: config}))
    recipe = timm.recipe(with_config)
    return recipe and replace(recipe, origin=f"the usual one for {model.graph.arch}")


def _likeliest(model: ModelBundle) -> tuple[Recipe, str | None]:
    image, facts = model.input, model.graph.summary["inputs"][0]
    name, clue = _lineage(model)
    if name == _TENSORFLOW:
        recipe = Convention.parse(name).recipe(image.size, image.channels)
    else:
        recipe = builtin_for(name, image)
    if image.quantization:
        return _for_quantized_input(recipe, image, *image.quantization, clue)
    if image.tensor.dtype.kind != "f":
        return recipe, clue
    if value_range := _range_before_scaling(facts["scaling"]):
        found = "the graph scales its input itself"
    elif value_range := _range_of_quantizer(facts["quantized_range"]):
        found = "that is the range which the graph quantises"
    else:
        return recipe, clue
    if value_range == "imagenet" and name in ("torchvision", "mindspore"):
        return recipe, clue
    is_bgr = value_range == "minus-mean" or ConvertColor("bgr") in recipe.steps
    is_bgr = _subtracts_bgr_mean(facts["scaling"], is_bgr)
    fit = "stretch" if image.channels_last and name == "torchvision" else "crop"  # As Keras does.
    convention = Convention(fit, "bgr" if is_bgr else "rgb", value_range)
    if name == "torchvision":
        return convention.recipe(image.size, image.channels), found
    return _with_values_of(convention, recipe, image), found


def _for_quantized_input(
    recipe: Recipe, image: ImageInput, scale: float, zero_point: int, clue: str | None
) -> tuple[Recipe, str | None]:
    """Give a recipe the range that an integer input stands for."""
    limits = np.iinfo(image.tensor.dtype)
    black, white = ((end - zero_point) * scale for end in (limits.min, limits.max))
    if value_range := _range_of_quantizer([black, white]):
        order = "bgr" if value_range == "minus-mean" else "rgb"
        recipe = _with_values_of(Convention("crop", order, value_range), recipe, image)
        return recipe, clue or "that is the range which the graph quantises"
    if limits.bits > 8:  # These are symmetric about 0, whatever the range of the pixels.
        return recipe, clue
    steps = [step for step in recipe.steps if not isinstance(step, Normalize | Rescale)]
    origin = f"{recipe.origin}, but over the input's whole range"
    return replace(recipe, steps=(*steps, Rescale(scale, black)), origin=origin), clue


def _lineage(model: ModelBundle) -> tuple[str, str | None]:
    """Name the recipe of the framework that the model seems to come from, and say why."""
    graph, image = model.graph, model.input
    if comes_from_mindspore(graph):
        return "mindspore", None if graph.format == "mindir" else "it comes from MindSpore"
    producer = _source(graph) or graph.summary["producer"].lower()
    has_caffe_names = _CAFFE_INPUT.fullmatch(image.tensor.name) and any(
        _CAFFE_OUTPUT.fullmatch(output.name) for output in graph.outputs
    )
    if image.channels == 3 and ("caffe" in producer or has_caffe_names):
        return "caffe", "the model seems to come from Caffe"
    from_paddle = "paddle" in producer or ".tmp_" in graph.outputs[0].name
    has_two_classes = (graph.outputs[0].shape or ())[1:] == (2,)
    height, width = image.size_or(USUAL_SIZES["paddleocr"])
    if from_paddle and has_two_classes and height <= 48 and width > 2 * height:
        return "paddleocr", "the model seems to be PaddleOCR's, for the direction of a line of text"
    if teachable_machine.looks_like_one(model):
        return "teachable-machine", "its input and its labels.txt look like Teachable Machine's"
    if _source(graph) == "tensorflow" and image.channels_last:
        return _TENSORFLOW, None
    return "torchvision", "it was converted from ONNX" if _source(graph) == "onnx" else None


def comes_from_mindspore(graph: Graph) -> bool:
    return graph.format == "mindir" or _source(graph) == "mindspore"


def _source(graph: Graph) -> str | None:
    """Name the framework that a TFLite or MindSpore Lite file was converted from."""
    source: str | None = graph.summary["metadata"].get(SOURCE)
    return source


def _range_before_scaling(scaling: dict[str, Any] | None) -> str | None:
    """Return the range that the graph's own arithmetic turns into one that networks take."""
    if not scaling:
        return None
    gain, offset = np.mean(scaling["gain"]), np.mean(scaling["offset"])
    if math.isclose(gain, 1, rel_tol=0.01) and abs(offset) < 0.01:
        return None
    for name in ("0..255", "0..1", "-1..1"):
        black, white = (gain * end + offset for end in _ENDS[name])
        span = white - black
        if span <= 0:
            return None
        # Networks take pixels from 0 to 1 or to 255, or centred ones of unit or of 8-bit spread.
        is_centred = 0.2 < -black / span < 0.7 and (0.9 < span < 7 or 200 < span < 300)
        is_standardised = 0.05 < -black / span < 0.7 and 2.5 < span < 7
        from_zero = abs(black) < 0.01 * span and (0.98 < span < 1.02 or 250 < span < 260)
        # Pixels from -1 to 1 are centred already, so only a graph that undoes that wants them.
        if from_zero or (name != "-1..1" and (is_centred or is_standardised)):
            return name
    return None


def _range_of_quantizer(ends: list[float] | None) -> str | None:
    for name, (black, white) in _ENDS.items():
        if ends and max(abs(ends[0] - black), abs(ends[1] - white)) < 0.03 * (white - black):
            return name
    return None


def _subtracts_bgr_mean(scaling: dict[str, Any] | None, otherwise: bool) -> bool:
    """Tell whether the input is BGR by ImageNet's mean, which is 20 levels lower for blue."""
    if not scaling or len(scaling["gain"]) != 3 or not all(scaling["gain"]):
        return otherwise
    means = [-offset / gain for offset, gain in zip(scaling["offset"], scaling["gain"])]
    means = means[::-1] if scaling["swapped"] else means
    ratio = means[0] / means[2] if means[2] else 1
    if math.isclose(ratio, 103.9 / 123.7, rel_tol=0.02):
        return True
    return otherwise and not math.isclose(ratio, 123.7 / 103.9, rel_tol=0.02)


def _with_values_of(convention: Convention, recipe: Recipe, image: ImageInput) -> Recipe:
    """Keep a recipe's geometry, and take the channel order and the range from a convention."""
    values = ConvertColor | Normalize | Rescale
    steps: list[Transform] = [step for step in recipe.steps if not isinstance(step, values)]
    others = convention.recipe(image.size, image.channels).steps
    steps += [step for step in others if isinstance(step, values)]
    if recipe.origin == f"built-in {_TENSORFLOW}":
        return convention._replace(fit="stretch").recipe(image.size, image.channels)
    origin = f"{recipe.origin}, but {convention.order} and {convention.range}"
    return replace(recipe, steps=tuple(steps), origin=origin)
