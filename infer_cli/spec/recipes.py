"""Fitting a recipe to a model's input."""

from dataclasses import replace

import numpy as np

from infer_cli.errors import Error
from infer_cli.formats.graph import shape_text
from infer_cli.preprocess.checks import as_size
from infer_cli.preprocess.geometry import CenterCrop, Crop, Resize
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.preprocess.values import HWC2CHW, ConvertColor, TypeCast
from infer_cli.spec.image_input import ImageInput
from infer_cli.support.arrays import Array


def trial_sample(recipe: Recipe) -> Array:
    """Run the recipe on a black picture, to see the shape and type that it gives."""
    sizes = [as_size(s.size) for s in recipe.steps if isinstance(s, Resize | CenterCrop | Crop)]
    side = max((max(size) for size in sizes), default=224)
    side += sum(max(step.top, step.left) for step in recipe.steps if isinstance(step, Crop))
    pixels: Array = np.zeros((side, side, 3), np.uint8)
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


def fit_to_input(recipe: Recipe, image: ImageInput) -> Recipe:
    """Add the steps that the input's channels, dtype and layout call for, or refuse a misfit."""
    steps: list[Transform] = [step for step in recipe.steps if not isinstance(step, HWC2CHW)]
    recipe = replace(recipe, steps=tuple(steps))
    try:
        trial = trial_sample(recipe)
        if trial.shape[2] == 3 and image.channels != 3:
            if image.channels == 1:
                steps.insert(0, ConvertColor("gray"))
            else:
                steps.append(ConvertColor("rgba"))
            trial = trial_sample(replace(recipe, steps=tuple(steps)))
    except Error as error:
        hint = error.hint
        raise Error(f"the recipe ({recipe.origin}) cannot be used: {error}", hint=hint) from None
    dtype = image.tensor.dtype
    if dtype == np.int8 and trial.dtype != dtype:
        message = f"the model takes int8, whose scale the recipe ({recipe.origin}) does not give"
        hint = 'write a recipe that ends with op = "type_cast" and dtype = "int8"'
        raise Error(message, hint=hint)
    if trial.dtype.kind == "f" and dtype.kind != "f":
        message = f"the recipe ({recipe.origin}) gives {trial.dtype}, but the model takes {dtype}"
        raise Error(message, hint="leave out rescale and normalize, or end with type_cast")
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
