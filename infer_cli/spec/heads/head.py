"""The interface of a head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Answer, Prediction, Ranking
from infer_cli.support.arrays import Array


@dataclass(frozen=True)
class Head(ABC):
    """How a model's outputs become an answer."""

    name: str  # The value of `--scores`, which is also stored in ONNX metadata and in resume state.
    threshold: float | None = field(default=None, kw_only=True)
    is_multi_label: ClassVar[bool] = False

    @property
    def gives_probabilities(self) -> bool:
        return True

    @abstractmethod
    def rank(self, rows: Array, top_k: int, labels: Labels) -> Sequence[Answer]:
        """Return the best classes for each image's row of outputs; none if it is not finite."""


class ClassIndex(Head):
    """For a graph that ends in ArgMax or TopK, and so gives classes without scores."""

    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking]:
        indices = rows[:, :top_k].astype(int).tolist()
        return [tuple(Prediction(i, labels[i], None) for i in row) for row in indices]
