"""What the user may override of a model's own way to classify."""

import os
from collections.abc import Sequence
from typing import NamedTuple


class Choices(NamedTuple):
    """None leaves it to the model."""

    recipe: str | os.PathLike[str] | None = None
    exact: bool = False
    background: Sequence[int] | None = None
    max_pixels: int | None = None
    max_bytes: int | None = None
    labels: str | os.PathLike[str] | Sequence[str] | None = None
    label_offset: int | None = None
    scores: str = "auto"
    output_name: str | None = None
