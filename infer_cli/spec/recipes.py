"""The one place where a recipe is resolved: the option, then the model's own, then a guess."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_cli.errors import Error, suggest
from infer_cli.formats.graph import shape_text
from infer_cli.preprocess.builtin import RECIPES, builtin
from infer_cli.preprocess.checks import as_size
from infer_cli.preprocess.geometry import CenterCrop, Crop, Resize
from infer_cli.preprocess.recipe import Recipe, Transform, from_toml
from infer_cli.preprocess.values import HWC2CHW, ConvertColor, Normalize, Rescale, TypeCast
from infer_cli.spec.families import discover
from infer_cli.spec.families.belongings import Belongings
from infer_cli.spec.image_input import ImageInput
from infer_cli.support import text
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note


def resolve_recipe(model: Belongings, choice: str | os.PathLike[str] | None) -> Recipe:
    image = model.image
    if choice is None:
        recipe: Recipe = discover("recipe", model) or _guess(model)
        if recipe.guessed:
            note(_announcement(recipe, image))
    elif isinstance(choice, str) and choice in RECIPES:
        recipe = builtin(choice, image.size, image.channels)
    elif os.path.exists(choice) or Path(choice).suffix == ".toml":
        content = text.decode(text.read_file(Path(choice), "recipe"))
        return _fitted(from_toml(content, os.fspath(choice)), image)
    else:
        raise Error(f"there is no recipe {choice!r}", hint=suggest(choice, RECIPES))
    if image.tensor.dtype == np.uint8:  # Such a model scales its pixels itself.
        raw = [
            step for step in recipe.steps if not isinstance(step, Normalize | Rescale | TypeCast)
        ]
        recipe = replace(recipe, steps=tuple(raw))
    return _fitted(recipe, image)


def _guess(model: Belongings) -> Recipe:
    name = "mindspore" if model.graph.format == "mindir" else "torchvision"
    return replace(builtin(name, model.image.size, model.image.channels), guessed=True)


def _announcement(recipe: Recipe, image: ImageInput) -> str:
    said = f"the recipe is a guess ({recipe.origin}); choose another with --recipe"
    if image.channels_last and image.tensor.dtype.kind == "f":
        said += (
            ". The model is channels-last, and its shape cannot tell Keras's conventions apart: "
            "keras-caffe, keras-tf, keras-torch, keras-none"
        )
    return said


def sample(recipe: Recipe) -> Array:
    """What the recipe makes of a plain picture as large as it asks for."""
    sizes = [as_size(s.size) for s in recipe.steps if isinstance(s, Resize | CenterCrop | Crop)]
    side = max((max(size) for size in sizes), default=224)
    side += sum(max(step.top, step.left) for step in recipe.steps if isinstance(step, Crop))
    return _through(recipe, np.zeros((side, side, 3), np.uint8))


def _through(recipe: Recipe, pixels: Array) -> Array:
    for step in recipe.steps:
        pixels = step(pixels)
    return pixels


def is_uniform(recipe: Recipe) -> bool:
    """Whether every image comes out in one size."""
    uniform = False
    for step in recipe.steps:
        if isinstance(step, Resize) and step.fit == "auto" and not isinstance(step.size, int):
            uniform = True
        uniform |= isinstance(step, CenterCrop | Crop)
    return uniform


def _fitted(recipe: Recipe, image: ImageInput) -> Recipe:
    """Add what follows from the model's input: its channels, element type and layout."""
    steps: list[Transform] = [step for step in recipe.steps if not isinstance(step, HWC2CHW)]
    recipe = replace(recipe, steps=tuple(steps))
    try:
        trial = sample(recipe)
        if trial.shape[2] == 3 and image.channels != 3:
            if image.channels == 1:
                steps.insert(0, ConvertColor("gray"))
            else:
                steps.append(ConvertColor("rgba"))
            trial = sample(replace(recipe, steps=tuple(steps)))
    except Error as error:
        raise Error(
            f"the recipe ({recipe.origin}) cannot be used: {error}", hint=error.hint
        ) from None
    dtype = image.tensor.dtype
    if dtype == np.int8 and trial.dtype != dtype:
        raise Error(
            f"the model takes int8, whose scale the recipe ({recipe.origin}) does not give",
            hint='write a recipe that ends with op = "type_cast" and dtype = "int8"',
        )
    if trial.dtype.kind == "f" and dtype.kind != "f":
        raise Error(
            f"the recipe ({recipe.origin}) gives {trial.dtype}, but the model takes {dtype}",
            hint="leave out rescale and normalize, or end with type_cast",
        )
    if trial.dtype != dtype:
        steps.append(TypeCast(dtype.name))
    wanted = (image.height, image.width, image.channels)
    sides = trial.shape[:2] if is_uniform(recipe) else (None, None)
    if any(w and got and w != got for w, got in zip(wanted, (*sides, trial.shape[2]))):
        raise Error(
            f"the recipe ({recipe.origin}) gives {shape_text(trial.shape)} as height, width and "
            f"channels, but the model takes {shape_text(wanted)}",
            hint="choose another with --recipe; the built-in ones scale to the model",
        )
    return replace(recipe, steps=(*steps, *([] if image.channels_last else [HWC2CHW()])))
