"""How far int8 moves the gap between two classes, and so which gaps cannot be trusted."""

import math
from typing import NamedTuple

import numpy as np

from infer_cli.support.arrays import Array

# Of the differences that the goal allows, the threshold aims at this part, because the check is
# made on other images and has to hold on them too.
_AIM = 0.2
_RAREST = 1e-5
_RIVALS = 4
_NEAR = 4  # In units of the noise.


def as_logits(scores: Array, are_probabilities: bool) -> Array:
    """Rows of scores as the guard sees them. One logit alone stands against zero."""
    with np.errstate(all="ignore"):
        logits = np.log(np.maximum(scores, 1e-30)) if are_probabilities else scores
    logits = np.nan_to_num(logits.astype(np.float64), nan=0, posinf=1e30, neginf=-1e30)
    return np.pad(logits, [(0, 0), (0, 1)]) if logits.shape[1] == 1 else logits


class Comparison(NamedTuple):
    """Logits of the same images."""

    exact: Array
    fast: Array

    @property
    def margins(self) -> Array:
        best = np.sort(self.fast, 1)[:, -2:]
        margins: Array = best[:, 1] - best[:, 0]
        return margins

    @property
    def noise(self) -> float:
        """The mean change in the gaps between the best class and its nearest rivals.

        Sure images are left out where there are enough others: their changes are larger, and
        harm nothing.
        """
        close = np.argsort(self.margins)[: max(48, len(self.fast) // 2)]
        best = np.argsort(-self.exact[close], 1)[:, : 1 + _RIVALS]
        changes = np.take_along_axis((self.fast - self.exact)[close], best, 1)
        return float(np.abs(changes[:, :1] - changes[:, 1:]).mean())

    def threshold(self, goal: float) -> float:
        """The margin under which an image is run again, for about this agreement or better.

        Too few answers differ to read it off them. But the changes follow a Laplace distribution
        of scale b, and small margins are spread evenly at some density d, so that a share of
        d * b / 2 * exp(-t / b) of the images has a margin over t and yet the wrong class.
        """
        count, margins = len(self.fast), self.margins
        noise = self.noise * (1 + 1 / math.sqrt(count))
        near = ((margins < _NEAR * noise).sum() + 1) / (count + 1)
        aim = max(_AIM * (1 - goal), _RAREST)
        expected = noise * math.log(max(1, near / (2 * _NEAR) / aim))
        # Where the tail is heavier than that, the differences that were seen have the last word.
        wrong = np.sort(margins[self.fast.argmax(1) != self.exact.argmax(1)])[::-1]
        seen = wrong[int(count * (1 - goal) / 2) :][:1]
        return float(np.float32(max([expected, *(1.1 * seen + 1e-6)])))

    def likely_share(self, goal: float) -> float:
        """The share that would be run again, smoothed so that few images can tell two apart."""
        with np.errstate(all="ignore"):
            ratios = np.sort(self.exact, 1)[:, -2:] @ [-1, 1] / self.threshold(goal)
        return float(np.nan_to_num(1 / (1 + ratios**2)).mean())
