"""How a network's outputs decide its answer, and how far they are from deciding otherwise."""

from typing import NamedTuple

import numpy as np

from infer_cli.precision.margins import Comparison, as_logits, top_two_gap
from infer_cli.spec.heads.monotonic import Sigmoid, Softmax
from infer_cli.spec.heads.thresholded import MultiLabel, ThresholdHead
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import with_sides
from infer_cli.support.arrays import Array

LEAST_PROBABILITY = 1e-6  # float32 can hardly tell a smaller one from 0 beside 1.


class Decision(NamedTuple):
    """The largest output wins, unless there is a `threshold`. Methods take a row for each image."""

    are_probabilities: bool  # Or else the rows are logits.
    threshold: float | None = None  # As a logit.
    needs_softmax: bool = False  # Whether the threshold applies to the softmax of the rows.
    is_multi_label: bool = False  # Or else the threshold is for the last output alone.

    @property
    def has_two_sides(self) -> bool:
        return self.threshold is not None and not self.is_multi_label

    def logits(self, rows: Array) -> Array:
        """Return logits of which the largest is the best class."""
        if self.has_two_sides:
            return _against_zero(self._above_threshold(rows)[:, -1])
        if self.is_multi_label:
            return self._above_threshold(rows)
        return as_logits(rows, self.are_probabilities)

    def margins(self, rows: Array) -> Array:
        """Return how far each row's logits would have to move to change its answer."""
        gaps = top_two_gap(self.logits(rows))
        if self.is_multi_label:
            return np.asarray(np.minimum(gaps, np.abs(self._above_threshold(rows)).min(1)))
        return gaps

    def agree(self, reference: Array, quick: Array) -> Array:
        """Return for each image whether its two rows give one answer. NaN agrees with nothing."""
        same = self.logits(reference).argmax(1) == self.logits(quick).argmax(1)
        if self.is_multi_label:
            before, after = (self._above_threshold(rows) >= 0 for rows in (reference, quick))
            same &= (before == after).all(1)
        return np.asarray(same & np.isfinite(reference.max(1)) & np.isfinite(quick.max(1)))

    def comparisons(self, reference: Array, quick: Array) -> list[Comparison]:
        """Compare the best classes. For several labels, also compare each image's worst label.

        That is the one which crossed the threshold furthest, or else the one nearest to it.
        """
        found = [Comparison(self.logits(reference), self.logits(quick))]
        if self.is_multi_label:
            before, after = self._above_threshold(reference), self._above_threshold(quick)
            worst = np.where(before >= 0, after, -after).argmin(1)
            images = np.arange(len(worst))
            found.append(Comparison(*(_against_zero(x[images, worst]) for x in (before, after))))
        return found

    def safe_margin(self, reference: Array, quick: Array, goal: float) -> float:
        """Return the margin under which to run an image again, for an agreement of `goal`."""
        return max(each.threshold(goal) for each in self.comparisons(reference, quick))

    def _above_threshold(self, rows: Array) -> Array:
        """Return by how much each score is above the threshold, as a logit."""
        if self.needs_softmax:
            rows = Softmax("softmax").all_scores(rows)
        logits = logit(rows) if self.needs_softmax or self.are_probabilities else rows
        return np.asarray(as_logits(logits, are_probabilities=False) - (self.threshold or 0))


def decision_of(spec: Spec, cut_off: str | None = None) -> Decision:
    """Describe a model's outputs, or what goes into its last operator if that is `cut_off`."""
    gives_probabilities = spec.output.meaning == "probabilities"
    are_probabilities = gives_probabilities and not cut_off
    if not isinstance(head := with_sides(spec).head, ThresholdHead):
        return Decision(are_probabilities)
    threshold = head.threshold
    for is_squashed in (isinstance(head.base, Sigmoid | Softmax), gives_probabilities):
        threshold = float(logit(threshold)) if is_squashed else threshold
    needs_softmax = isinstance(head.base, Softmax) or cut_off == "Softmax"
    return Decision(are_probabilities, threshold, needs_softmax, isinstance(head, MultiLabel))


def logit(probabilities: Array | float) -> Array:
    clipped = np.clip(np.float64(probabilities), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _against_zero(logits: Array) -> Array:
    """Give each logit a rival of zero. On a tie, the logit wins."""
    return np.column_stack([logits, np.zeros_like(logits)])
