"""The answer for one input."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from infer_cli.support.arrays import Array


class Prediction(NamedTuple):
    """One class, with its score."""

    index: int  # type: ignore[assignment]
    """The model's own class index."""
    label: str
    score: float | None
    """None when the model gives only indices."""


Ranking = tuple[Prediction, ...]
"""The best classes for one image, best first."""


class ScoredRanking(NamedTuple):
    """A ranking, with the score of every class."""

    top: Ranking
    scores: "Array"


Answer: TypeAlias = "Ranking | ScoredRanking | Array"
"""What a head makes of one image's outputs: its classes or its features. () means neither."""


@dataclass(frozen=True, slots=True)
class Result:
    """Either `top`, best first, or an `error` with its `error_kind`."""

    path: str
    top: Ranking = ()
    error: str | None = None
    error_kind: str | None = None
    unsure: bool = False
    """The score is under `min_score`, which is the caller's or else the model's own, or no label
    reaches a multi-label model's threshold."""

    @property
    def index(self) -> int | None:
        return self.top[0].index if self.top else None

    @property
    def label(self) -> str | None:
        return self.top[0].label if self.top else None

    @property
    def score(self) -> float | None:
        return self.top[0].score if self.top else None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class EmbeddingResult(Result):
    """Either an image's `embedding`, or an `error` with its `error_kind`."""

    embedding: "Array | None" = None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ScoredResult(Result):
    """A result with the score of every class, which `eval` needs of a multi-label model."""

    scores: "Array | None" = None


def reaching(top: Ranking, threshold: float) -> Ranking:
    """Return the labels whose scores reach a threshold."""
    return tuple(p for p in top if p.score is not None and p.score >= threshold)
