"""What the quantiser is given by its caller: batches of images, and a way to show progress."""

from collections.abc import Callable
from typing import NamedTuple

from infer_cli.support.arrays import Array

BeginStage = Callable[[str, int], Callable[[], object]]
"""Takes a stage's name and its number of steps, and returns a function to call after each step."""


class Batch(NamedTuple):
    """A model's input, whose first `count` samples are images and the rest padding."""

    tensor: Array
    count: int  # type: ignore[assignment]
