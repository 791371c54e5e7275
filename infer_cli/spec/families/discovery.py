"""Asking the families in turn. What is inside a model comes before what lies beside it."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from infer_cli.errors import Error
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.families import (
    image_metadata,
    label_file,
    mindspore,
    paddle,
    stored,
    timm,
    transformers,
    ultralytics,
)
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels

T = TypeVar("T")

_WITH_RECIPES = (stored, mindspore, ultralytics, image_metadata, timm, transformers, paddle)
_WITH_LABELS = (stored, ultralytics, timm, transformers, paddle, label_file)
_WITH_SCORES = (stored, transformers)
# The documents that families read are other people's, and can hold anything in any place.
_BAD_DOCUMENT = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


def find_recipe(model: ModelBundle) -> Recipe | None:
    return _first_answer("recipe", model, [(f.ORIGIN, f.recipe) for f in _WITH_RECIPES])


def find_labels(model: ModelBundle) -> Labels | None:
    return _first_answer("labels", model, [(f.ORIGIN, f.labels) for f in _WITH_LABELS])


def find_scores(model: ModelBundle) -> str | None:
    return _first_answer("scores", model, [(f.ORIGIN, f.scores) for f in _WITH_SCORES])


def _first_answer(
    part: str, model: ModelBundle, readers: Iterable[tuple[str, Callable[[ModelBundle], T | None]]]
) -> T | None:
    for origin, read in readers:
        problem, hint = f"cannot take the {part} from {origin}", f"--{part} overrides it"
        try:
            if (answer := read(model)) is not None:
                return answer
        except Error as error:
            raise Error(f"{problem}: {error}", hint=error.hint or hint) from error
        except _BAD_DOCUMENT as error:
            raise Error(f"{problem}: {type(error).__name__}: {error}", hint=hint) from error
    return None
