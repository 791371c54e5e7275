"""Telling which of a quick model's answers are too close to trust."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from infer_cli.precision.decisions import decision_of, logit
from infer_cli.spec.heads.thresholded import MultiLabel
from infer_cli.spec.results import Ranking
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

GOAL = 0.998  # The share of images that keep fp32's top class.
_ENOUGH_IMAGES = 32
LEAST_MARGIN = 1e-3  # Even fp32 differs a little between engines.


@dataclass(frozen=True)
class Margins:
    """How far a quick model's outputs stray from fp32's, and so which answers to run again."""

    noise: float  # The mean change in the gaps between the best logits.
    gap: float  # The best two logits have to be this far apart, and each this far from a threshold.
    score: float  # The best score has to be this far from `--min-score`, as a logit.

    @classmethod
    def measure(cls, spec: Spec, reference: Array, quick: Array) -> "Margins":
        """Both arguments are rows of outputs, for the same images."""
        decision = decision_of(spec)
        caution = max(1.0, _ENOUGH_IMAGES / len(quick)) ** 0.5
        gap = max(LEAST_MARGIN, caution * decision.safe_margin(reference, quick, GOAL))
        moved = np.abs(_best_scores(spec, quick) - _best_scores(spec, reference))
        score = max(2 * gap, 1.5 * caution * float(np.nan_to_num(moved).max()))
        return cls(decision.comparisons(reference, quick)[0].noise, gap, score)

    def widened(self, factor: float) -> "Margins":
        return replace(
            self, noise=self.noise * factor, gap=self.gap * factor, score=self.score * factor
        )

    def are_close(self, spec: Spec, rows: Array, min_score: float | None) -> Array:
        """Return for each row whether it has to be run again. That includes any that is NaN."""
        sure = (decision_of(spec).margins(rows) >= self.gap) & np.isfinite(rows.max(1))
        if min_score is not None:
            sure &= np.abs(_best_scores(spec, rows) - _unsquashed(spec, min_score)) >= self.score
        return np.asarray(~sure)


def can_guard(spec: Spec) -> bool:
    """It takes scores to tell a close call, and samples of one shape for the quick models."""
    return spec.preprocessor.is_uniform and spec.output.meaning not in ("indices", "features")


def _best_scores(spec: Spec, rows: Array) -> Array:
    head = spec.head.base if isinstance(spec.head, MultiLabel) else spec.head
    rankings = cast(list[Ranking], head.rank(rows, 1, spec.labels))
    return _unsquashed(spec, np.array([top[0].score if top else np.nan for top in rankings], float))


def _unsquashed(spec: Spec, scores: Array | float) -> Array:
    """Turn probabilities into logits, in which the noise is about the same for any score."""
    return logit(scores) if spec.gives_probabilities else np.asarray(scores)
