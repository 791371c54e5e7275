"""The interface of a head, and the ranking that most heads share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Prediction, Ranking
from infer_cli.support.arrays import Array


@dataclass(frozen=True)
class Head(ABC):
    """How a model's outputs become an answer."""

    name: str
    """The value of `--scores`, which is also stored in ONNX metadata and in resume state."""
    gives_probabilities: ClassVar[bool] = True

    @abstractmethod
    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking]:
        """Return the best classes for each image's row of outputs; none if it is not finite."""


class TopOutputs(NamedTuple):
    """The largest outputs of a batch. Each array has a row for each image."""

    indices: Array
    values: Array
    peak: Array
    """The largest output, or NaN if any is NaN."""
    log_total: Array | None
    """The log of the sum of all the outputs' exponentials, if the head needs it."""


class MonotonicHead(Head):
    """A head whose scores keep the order of the outputs, so a GPU need only send back the best."""

    needs_log_total: ClassVar[bool] = False

    @abstractmethod
    def scores(self, top: TopOutputs) -> Array:
        """Turn `top.values` into scores."""

    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking]:
        values = rows.astype(np.float64)
        if top_k == 1:
            best = values.argmax(1)[:, None]
        else:
            best = np.argsort(-values, 1, "stable")[:, :top_k]
        peak, log_total = values.max(1, keepdims=True), None
        if self.needs_log_total:
            with np.errstate(all="ignore"):
                log_total = peak + np.log(np.exp(values - peak).sum(1, keepdims=True))
        top = TopOutputs(best, np.take_along_axis(values, best, 1), peak, log_total)
        return self.rank_top(top, labels)

    def rank_top(self, top: TopOutputs, labels: Labels) -> list[Ranking]:
        with np.errstate(all="ignore"):
            # A masked class has the output -inf, which JSON cannot hold.
            scores = self.scores(top).clip(min=np.finfo(np.float32).min)
        finite = np.isfinite(top.peak).ravel().tolist()
        return [
            tuple([Prediction(i, labels[i], score) for i, score in zip(indices, row)]) if ok else ()
            for indices, row, ok in zip(top.indices.astype(int).tolist(), scores.tolist(), finite)
        ]
