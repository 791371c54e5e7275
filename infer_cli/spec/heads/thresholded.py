"""The heads that compare scores with a threshold: two classes, and several labels at once."""

from dataclasses import dataclass, field, replace

import numpy as np

from infer_cli.spec.heads.head import Head
from infer_cli.spec.heads.monotonic import MonotonicHead
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Prediction, Ranking, Result, ScoredRanking
from infer_cli.support.arrays import Array


@dataclass(frozen=True)
class ThresholdHead(Head):
    """`base` gives the scores. A score that equals the threshold reaches it."""

    base: MonotonicHead
    are_probabilities: bool
    threshold: float = field(kw_only=True)

    @property
    def gives_probabilities(self) -> bool:
        return self.are_probabilities


class TwoClasses(ThresholdHead):
    """Class 1 wins if its score reaches the threshold. The model has one output, or two."""

    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking]:
        scores, finite = self.base.all_scores(rows), np.isfinite(rows.max(1)).tolist()
        return [
            self._ranking(row, labels)[:top_k] if is_finite else ()
            for row, is_finite in zip(scores.tolist(), finite)
        ]

    def from_score(self, result: Result, labels: Labels) -> Result:
        """Give classes to a result that holds only the score of a model's one output."""
        if result.score is None:
            return result
        return replace(result, top=self._ranking([result.score], labels))

    def _ranking(self, scores: list[float], labels: Labels) -> Ranking:
        if len(scores) == 1:
            scores = [1 - scores[0] if self.are_probabilities else -scores[0], scores[0]]
        first, second = (Prediction(i, labels[i], score) for i, score in enumerate(scores))
        return (second, first) if scores[1] >= self.threshold else (first, second)


@dataclass(frozen=True)
class MultiLabel(ThresholdHead):
    """Ranks every label that reaches the threshold, and as many more as it takes to make `top_k`.

    With `keeps_scores`, each answer also has the scores of all the labels.
    """

    keeps_scores: bool = False
    is_multi_label = True

    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking | ScoredRanking]:
        answers: list[Ranking | ScoredRanking] = []
        for row, scores in zip(rows, self.base.all_scores(rows)):
            count = max(top_k, int((scores >= self.threshold).sum()))
            (top,) = self.base.rank(row[None], count, labels)
            answers.append(ScoredRanking(top, scores) if top and self.keeps_scores else top)
        return answers
