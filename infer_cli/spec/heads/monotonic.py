"""The heads whose scores keep the order of the outputs, such as softmax and sigmoid."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from infer_cli.spec.heads.head import Head
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Prediction, Ranking
from infer_cli.support.arrays import Array

_MANY_CLASSES = 500  # From here on, it is quicker to sort only the best.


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
        return self.rank_top(self._outputs_at(_largest(values, top_k), values), labels)

    def all_scores(self, rows: Array) -> Array:
        """Return the score of every class, in the order of the outputs."""
        every_class = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
        return self._finite_scores(self._outputs_at(every_class, rows.astype(np.float64)))

    def rank_top(self, top: TopOutputs, labels: Labels) -> list[Ranking]:
        scores, finite = self._finite_scores(top), np.isfinite(top.peak).ravel().tolist()
        return [
            tuple([Prediction(i, labels[i], score) for i, score in zip(indices, row)]) if ok else ()
            for indices, row, ok in zip(top.indices.astype(int).tolist(), scores.tolist(), finite)
        ]

    def _outputs_at(self, indices: Array, values: Array) -> TopOutputs:
        peak, log_total = values.max(1, keepdims=True), None
        if self.needs_log_total:
            with np.errstate(all="ignore"):
                log_total = peak + np.log(np.exp(values - peak).sum(1, keepdims=True))
        return TopOutputs(indices, np.take_along_axis(values, indices, 1), peak, log_total)

    def _finite_scores(self, top: TopOutputs) -> Array:
        """A masked class has the output -inf, which JSON cannot hold."""
        with np.errstate(all="ignore"):
            return np.asarray(self.scores(top).clip(min=np.finfo(np.float32).min))


def _largest(values: Array, count: int) -> Array:
    """Return the places of each row's largest values, in order. Of equals, the first wins."""
    if count == 1:
        return np.asarray(values.argmax(1)[:, None])
    if values.shape[1] < max(_MANY_CLASSES, 2 * count):
        return np.argsort(-values, 1, "stable")[:, :count]
    places = []
    for row in values:
        candidates = np.flatnonzero(~(row < np.partition(row, -count)[-count]))  # NaN is kept.
        places.append(candidates[np.argsort(-row[candidates], kind="stable")[:count]])
    return np.array(places)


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
