"""Taggers of illustrations, such as the WD series, which come with a selected_tags.csv."""

from dataclasses import replace

from infer_cli.preprocess.builtin import USUAL_SIZES, builtin
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import read_labels

ORIGIN = "the tagger's selected_tags.csv"

_TAGS = "selected_tags.csv"


def recipe(model: ModelBundle) -> Recipe | None:
    # A channels-first model is the timm checkpoint, whose config.json gives other values.
    if not model.input.channels_last or not (path := next(model.beside(_TAGS), None)):
        return None
    size = model.input.size_or(USUAL_SIZES["tagger"])
    origin = f"the convention of taggers, as there is a {path.name}"
    return replace(builtin("tagger", size, model.input.channels), origin=origin)


def labels(model: ModelBundle) -> Labels | None:
    path = next(model.beside(_TAGS), None)
    return read_labels(path, model.encoding) if path else None


def scores(model: ModelBundle) -> str | None:
    return "sigmoid" if any(model.beside(_TAGS)) else None
