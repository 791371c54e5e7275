"""Choosing a recipe: the option, then the model's own, then a guess."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_cli.errors import Error, suggest
from infer_cli.preprocess.builtin import RECIPES, builtin
from infer_cli.preprocess.recipe import Recipe, from_toml
from infer_cli.preprocess.values import Normalize, Rescale, TypeCast
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.families.discovery import find_recipe
from infer_cli.spec.image_input import ImageInput
from infer_cli.spec.recipes import fit_to_input
from infer_cli.support import text
from infer_cli.support.notes import note


def resolve_recipe(model: ModelBundle, choice: str | os.PathLike[str] | None) -> Recipe:
    image = model.input
    if choice is None:
        recipe = find_recipe(model) or _guess(model)
        if recipe.guessed:
            note(_guess_note(recipe, image))
    elif isinstance(choice, str) and choice in RECIPES:
        recipe = builtin(choice, image.size, image.channels)
    elif os.path.exists(choice) or Path(choice).suffix == ".toml":
        content = text.decode(text.read_file(Path(choice), "recipe"))
        return fit_to_input(from_toml(content, os.fspath(choice)), image)
    else:
        raise Error(f"there is no recipe {choice!r}", hint=suggest(choice, RECIPES))
    if image.tensor.dtype == np.uint8:  # Such a model scales its pixels itself.
        raw = [
            step for step in recipe.steps if not isinstance(step, Normalize | Rescale | TypeCast)
        ]
        recipe = replace(recipe, steps=tuple(raw))
    return fit_to_input(recipe, image)


def _guess(model: ModelBundle) -> Recipe:
    name = "mindspore" if model.graph.format == "mindir" else "torchvision"
    return replace(builtin(name, model.input.size, model.input.channels), guessed=True)


def _guess_note(recipe: Recipe, image: ImageInput) -> str:
    message = f"the recipe is a guess ({recipe.origin}); choose another with --recipe"
    if image.channels_last and image.tensor.dtype.kind == "f":
        message += (
            ". The model is channels-last, and its shape cannot tell Keras's conventions apart: "
            "keras-caffe, keras-tf, keras-torch, keras-none"
        )
    return message
