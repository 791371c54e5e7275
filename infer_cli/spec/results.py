"""The answer for one input."""

from dataclasses import dataclass
from typing import NamedTuple


class Prediction(NamedTuple):
    """One class, with its score."""

    index: int  # type: ignore[assignment]
    """The model's own class index."""
    label: str
    score: float | None
    """None when the model gives only indices."""


Ranking = tuple[Prediction, ...]
"""The best classes for one image, best first."""


@dataclass(frozen=True, slots=True)
class Result:
    """Either `top`, best first, or an `error` with its `error_kind`."""

    path: str
    top: Ranking = ()
    error: str | None = None
    error_kind: str | None = None
    unsure: bool = False
    """The score is under the `min_score` that was asked for."""

    @property
    def index(self) -> int | None:
        return self.top[0].index if self.top else None

    @property
    def label(self) -> str | None:
        return self.top[0].label if self.top else None

    @property
    def score(self) -> float | None:
        return self.top[0].score if self.top else None
