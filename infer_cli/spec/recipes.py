"""Choosing a recipe (the option, the model's own, or a guess), and fitting it to the input."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_cli.errors import Error, suggest
from infer_cli.formats.graph import shape_text
from infer_cli.preprocess.builtin import RECIPES
from infer_cli.preprocess.conventions import Convention
from infer_cli.preprocess.recipe import Recipe, Transform, ValueTransform, read_recipe
from infer_cli.preprocess.values import (
    HWC2CHW,
    ConvertColor,
    Normalize,
    Quantize,
    Rescale,
    TypeCast,
)
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.families.discovery import RECIPE_READERS, discover
from infer_cli.spec.guess import builtin_for, guess_recipe
from infer_cli.spec.image_input import ImageInput
from infer_cli.support.notes import note

_KERAS_ADVICE = (
    ". The model is channels-last, and its shape cannot tell Keras's conventions apart: "
    "keras-caffe, keras-tf, keras-torch, keras-none"
)


def resolve_recipe(model: ModelBundle, choice: str | os.PathLike[str] | None) -> Recipe:
    image = model.input
    if choice is None:
        recipe = discover("recipe", RECIPE_READERS, model)
        recipe, clue = (recipe, None) if recipe else guess_recipe(model)
        if recipe.guessed:
            because = f", since {clue}" if clue else ""
            may_be_keras = image.channels_last and image.tensor.dtype.kind == "f" and not clue
            advice = f"choose another with --recipe{_KERAS_ADVICE if may_be_keras else ''}"
            note(f"the recipe is a guess ({recipe.origin}){because}; {advice}")
    elif isinstance(choice, str) and choice in RECIPES:
        recipe = builtin_for(choice, image)
    elif os.path.exists(choice) or Path(choice).suffix == ".toml":
        return _fit_to_input(read_recipe(choice), image)
    elif isinstance(choice, str) and "," in choice:
        recipe = Convention.parse(choice).recipe(image.size, image.channels)
    else:
        raise Error(f"there is no recipe {choice!r}", hint=suggest(choice, RECIPES))
    if image.tensor.dtype == np.uint8 and not image.quantization:  # It scales its pixels itself.
        scaling = Normalize | Rescale | TypeCast
        recipe = replace(recipe, steps=tuple(s for s in recipe.steps if not isinstance(s, scaling)))
    return _fit_to_input(recipe, image)


def _fit_to_input(recipe: Recipe, image: ImageInput) -> Recipe:
    """Add the steps that the input's channels, dtype and layout call for, or refuse a misfit."""
    steps: list[Transform] = [step for step in recipe.steps if not isinstance(step, HWC2CHW)]
    subject = f"the recipe ({recipe.origin})"
    try:
        trial = replace(recipe, steps=tuple(steps)).trial_sample()
        if trial.shape[2] == 3 and image.channels != 3:
            if image.channels == 1:
                steps.insert(0, ConvertColor("gray"))
            else:
                steps.append(ConvertColor("rgba"))
            trial = replace(recipe, steps=tuple(steps)).trial_sample()
    except Error as error:
        raise Error(f"{subject} cannot be used: {error}", hint=error.hint) from None
    dtype = image.tensor.dtype
    if image.quantization and trial.dtype != dtype:
        steps = _quantized(steps, Quantize(*image.quantization, dtype.name), image.channels)
        trial = trial.astype(dtype)
    if dtype == np.int8 and trial.dtype != dtype:
        hint = 'write a recipe that ends with op = "type_cast" and dtype = "int8"'
        raise Error(f"the model takes int8, whose scale {subject} does not give", hint=hint)
    if trial.dtype.kind == "f" and dtype.kind != "f":
        message = f"{subject} gives {trial.dtype}, but the model takes {dtype}"
        raise Error(message, hint="leave out rescale and normalize, or end with type_cast")
    if trial.dtype != dtype:
        steps.append(TypeCast(dtype.name))
    wanted = (image.height, image.width, image.channels)
    sides = trial.shape[:2] if recipe.is_uniform else (None, None)
    if any(want and got and want != got for want, got in zip(wanted, (*sides, trial.shape[2]))):
        gives = f"{subject} gives {shape_text(trial.shape)} as height, width and channels"
        hint = "choose another with --recipe; the built-in ones scale to the model"
        raise Error(f"{gives}, but the model takes {shape_text(wanted)}", hint=hint)
    return replace(recipe, steps=(*steps, *([] if image.channels_last else [HWC2CHW()])))


def _quantized(steps: list[Transform], quantize: Quantize, channels: int) -> list[Transform]:
    """End some steps with `quantize`, unless that would only undo their scaling of the pixels."""
    levels = pixels = np.arange(256, dtype=np.uint8).repeat(channels).reshape(1, 256, channels)
    with suppress(Error):  # A step may be for the channels of before a conversion.
        for step in (*steps, quantize):
            levels = step(levels) if isinstance(step, ValueTransform) else levels
        if levels.dtype == np.uint8 and np.abs(levels.astype(int) - pixels).max() <= 1:
            return [step for step in steps if not isinstance(step, ValueTransform)]
    return [*steps, quantize]
