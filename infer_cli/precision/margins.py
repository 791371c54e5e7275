"""How far int8 moves the gap between two classes, and so which gaps cannot be trusted."""

import math
from typing import NamedTuple

import numpy as np

from infer_cli.support.arrays import Array

# The threshold aims at this fraction of the disagreements that the goal allows, because the check
# is made on other images and has to hold on them too.
_SAFETY_FACTOR = 0.2
_LEAST_DISAGREEMENT = 1e-5
_RIVALS = 4
_SMALL_MARGIN = 4  # In units of the noise.


def as_logits(scores: Array, are_probabilities: bool) -> Array:
    """Return rows of scores as finite logits."""
    with np.errstate(all="ignore"):
        logits = np.log(np.maximum(scores, 1e-30)) if are_probabilities else scores
    if not np.isfinite(logits := logits.astype(np.float64, copy=False)).all():
        logits = np.nan_to_num(logits, nan=0, posinf=1e30, neginf=-1e30)
    return logits


def top_two_gap(logits: Array) -> Array:
    best = np.partition(logits, -2, axis=1)
    return np.asarray(best[:, -1] - best[:, -2])


class Comparison(NamedTuple):
    """The float and the int8 network's logits for the same images."""

    reference: Array
    quantized: Array

    @property
    def margins(self) -> Array:
        """The gap between the best two int8 logits of each image."""
        return top_two_gap(self.quantized)

    @property
    def noise(self) -> float:
        """The mean change in the gaps between the best class and its nearest rivals.

        Images with wide margins are left out if enough others remain: their changes are larger,
        and do no harm.
        """
        close = np.argsort(self.margins)[: max(48, len(self.quantized) // 2)]
        best = np.argsort(-self.reference[close], 1)[:, : 1 + _RIVALS]
        changes = np.take_along_axis((self.quantized - self.reference)[close], best, 1)
        return float(np.abs(changes[:, :1] - changes[:, 1:]).mean())

    def threshold(self, goal: float) -> float:
        """Return the margin under which to run an image again, for an agreement of `goal`.

        Too few answers differ to measure that directly. But the changes follow a Laplace
        distribution of scale b, and small margins are spread evenly at some density d. So a share
        of d * b / 2 * exp(-t / b) of the images has a margin over t and yet the wrong class.
        """
        count, margins = len(self.quantized), self.margins
        noise = self.noise * (1 + 1 / math.sqrt(count))
        small_share = ((margins < _SMALL_MARGIN * noise).sum() + 1) / (count + 1)
        aim = max(_SAFETY_FACTOR * (1 - goal), _LEAST_DISAGREEMENT)
        expected = noise * math.log(max(1, small_share / (2 * _SMALL_MARGIN) / aim))
        # Where the tail is heavier than that, the disagreements that were seen decide.
        wrong = np.sort(margins[self.quantized.argmax(1) != self.reference.argmax(1)])[::-1]
        observed = wrong[int(count * (1 - goal) / 2) :][:1]
        return float(np.float32(max([expected, *(1.1 * observed + 1e-6)])))

    def share_run_again(self, goal: float) -> float:
        """Estimate the share run again, smoothly, so that a few images can rank two trials."""
        with np.errstate(all="ignore"):
            ratios = np.sort(self.reference, 1)[:, -2:] @ [-1, 1] / self.threshold(goal)
        return float(np.nan_to_num(1 / (1 + ratios**2)).mean())
