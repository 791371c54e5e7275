"""What each family of models says about its own preprocessing, labels and scores.

A family is a module with any of `recipe`, `labels` and `scores`. Each takes the model's
`Belongings` and returns None when the model is not one of its own.
"""

from typing import Any

from infer_cli.errors import Error
from infer_cli.spec.families import (
    image_metadata,
    label_file,
    mindspore,
    own,
    paddle,
    timm,
    transformers,
    ultralytics,
)
from infer_cli.spec.families.belongings import Belongings

# What is inside the model comes before what lies beside it.
_FAMILIES = (own, mindspore, ultralytics, image_metadata, timm, transformers, paddle, label_file)
_OPTIONS = {"recipe": "--recipe", "labels": "--labels", "scores": "--scores"}


def discover(what: str, model: Belongings) -> Any:
    """The first family's answer for `recipe`, `labels` or `scores`, or None."""
    for family in _FAMILIES:
        try:
            if hasattr(family, what) and (found := getattr(family, what)(model)) is not None:
                return found
        # These documents are other people's, and can hold anything in any place.
        except (
            Error,
            TypeError,
            ValueError,
            LookupError,
            AttributeError,
            ArithmeticError,
        ) as error:
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            hint = error.hint if isinstance(error, Error) else None
            raise Error(
                f"cannot take the {what} from {family.SOURCE}: {reason}",
                hint=hint or f"{_OPTIONS[what]} overrides it",
            ) from error
    return None
