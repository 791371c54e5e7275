"""The heads whose scores keep the order of the outputs, such as softmax and sigmoid."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from infer_cli.spec.heads.head import Head
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Prediction, Ranking
from infer_cli.support.arrays import Array


class TopOutputs(NamedTuple):
    """The largest outputs of a batch. Each array has a row for each image."""

    indices: Array
    values: Array
    peak: Array  # The largest output, or NaN if any is NaN.
    log_total: Array | None
    """The log of the sum of all the outputs' exponentials, if the head needs it."""


class MonotonicHead(Head):
    """The largest outputs are the best classes, so a GPU need only send those back."""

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


class Softmax(MonotonicHead):
    needs_log_total = True

    def scores(self, top: TopOutputs) -> Array:
        return np.asarray(np.exp(top.values - top.log_total))


class Sigmoid(MonotonicHead):
    def scores(self, top: TopOutputs) -> Array:
        return np.asarray(1 / (1 + np.exp(-top.values)))


class Raw(MonotonicHead):
    gives_probabilities = False

    def scores(self, top: TopOutputs) -> Array:
        return top.values


class Dequantized(MonotonicHead):
    """For probabilities that the model gives as integers. `ClassOutput` has scaled them."""

    def scores(self, top: TopOutputs) -> Array:
        return top.values.clip(0, 1)
