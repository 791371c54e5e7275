"""Asking the families in turn. What is inside a model comes before what lies beside it."""

from collections.abc import Callable
from typing import TypeVar

from infer_cli.errors import Error
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.families import (
    image_metadata,
    label_file,
    mindspore,
    paddle,
    stored,
    tagger,
    teachable_machine,
    tflite,
    timm,
    transformers,
    ultralytics,
)
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.support.notes import note

T = TypeVar("T")
Readers = dict[str, Callable[[ModelBundle], T | None]]  # Keyed by what each reads, for messages.

_BESIDE = (tagger, timm, transformers, paddle, teachable_machine)
_WITH_RECIPES = (stored, tflite, mindspore, ultralytics, image_metadata, *_BESIDE)
_WITH_LABELS = (stored, ultralytics, *_BESIDE, label_file)
_WITH_SCORES = (stored, tagger, transformers)
RECIPE_READERS: Readers[Recipe] = {family.ORIGIN: family.recipe for family in _WITH_RECIPES}
LABEL_READERS: Readers[Labels] = {family.ORIGIN: family.labels for family in _WITH_LABELS}
SCORE_READERS: Readers[str] = {family.ORIGIN: family.scores for family in _WITH_SCORES}
# The documents that families read are other people's, and can hold anything in any place.
_BAD_DOCUMENT = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


def discover(part: str, readers: Readers[T], model: ModelBundle) -> T | None:
    """Return the first answer that a reader gives. `part` is the option that would override it."""
    answer = _first_answer(part, readers, model)
    above = model.inherited() if answer is None else None
    if above and (answer := _first_answer(part, readers, above)) is not None:
        _, config = above.json("config.json")
        note(f"taking the {part} from the folder of {config}, the nearest above the model")
    return answer


def _first_answer(part: str, readers: Readers[T], model: ModelBundle) -> T | None:
    for origin, read in readers.items():
        problem, hint = f"cannot take the {part} from {origin}", f"--{part} overrides it"
        try:
            if (answer := read(model)) is not None:
                return answer
        except Error as error:
            raise Error(f"{problem}: {error}", hint=error.hint or hint) from error
        except _BAD_DOCUMENT as error:
            raise Error(f"{problem}: {type(error).__name__}: {error}", hint=hint) from error
    return None
