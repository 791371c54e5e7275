"""Choosing how a tensor's channels are scaled to fit 8 bits, from the ranges that were seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infer_cli.precision.calibration import Ranges
from infer_cli.support.arrays import Array

_SMALLEST_MAGNITUDE = 0.25  # Of the median channel's. A channel that was small may yet grow.
_MOST_HEADROOM = 3.0
_USUAL_CHANNELS, _LEAST_EXCESS = 0.99, 2  # An outlier is twice the size of nearly all others.
ONE: Array = np.ones(1, np.float32)


class Grid(NamedTuple):
    """The scale and zero point of an 8-bit tensor: a byte b stands for (b - zero) * scale."""

    scale: float
    zero: int


class Scaling(NamedTuple):
    """A tensor x is put on the grid as x / divisors + offsets, with one of each for a channel."""

    divisors: Array
    grid: Grid
    offsets: Array | None = None


class Equaliser:
    """Brings the channels of some tensors to more similar sizes, by one set of divisors.

    `amount` runs from 0, which leaves the channels as they are, to 1, at which each would fill the
    8 bits and the weights would take on all their differences. It is lowered as far as the sizes
    depend on the images, since a channel that was scaled up for being quiet is clipped once it
    wakes.
    """

    def __init__(self, ranges: Sequence[Ranges], amount: float, images: int) -> None:
        self._images, self._exponent = images, amount * _reliability(ranges) ** 2
        magnitude = np.max([each.magnitude for each in ranges], 0)
        # A few channels may be far above the rest in any image, as in a transformer's middle.
        divisors = _relative(magnitude) ** self._exponent
        always = np.max([np.min(each.halves, 0) for each in ranges], 0) / divisors
        usual = np.quantile(magnitude / divisors, _USUAL_CHANNELS)
        excess = always / usual if usual > 0 else ONE
        self._outliers = np.where(excess > _LEAST_EXCESS, excess, 1) ** amount
        self.divisors = self._divisors_for(magnitude)

    def scaling(self, ranges: Ranges) -> Scaling:
        """Fit one of the tensors with a single zero point."""
        low = float((ranges.low / self.divisors).min())
        high = float((ranges.high / self.divisors).max())
        if high - low < 1e-20:
            return Scaling(self.divisors, Grid(1.0, 0))
        scale = float(np.float32((high - low) * self._headroom(ranges) / 255))
        return Scaling(self.divisors, Grid(scale, round(-255 * low / (high - low))))

    def shifted_scaling(self, ranges: Ranges) -> Scaling:
        """Fit the tensor with an offset for each channel, which its readers' biases take back."""
        spans, lowest = ranges.high - ranges.low, float(ranges.low.min())
        if lowest > -1e-20:
            return self.scaling(ranges)
        divisors = self._divisors_for(spans)
        scale = float(np.float32((spans / divisors).max() * self._headroom(ranges) / 255))
        # A channel's spare room goes below and above it as the whole tensor's range does.
        below = (255 * scale - spans / divisors) * lowest / (lowest - ranges.high.max())
        steps = np.rint((below - ranges.low / divisors) / scale)
        return Scaling(divisors, Grid(scale, 0), (steps * scale).astype(np.float32))

    def _divisors_for(self, magnitude: Array) -> Array:
        return np.asarray(_relative(magnitude) ** self._exponent * self._outliers, np.float32)

    def _headroom(self, ranges: Ranges) -> float:
        """Return the factor by which to widen a range: clipping costs far more than coarser steps.

        Late channels respond to single classes, so new images activate new ones. How much shows in
        how far each half of the images exceeds the range that the other half would have chosen.
        """
        room = 1 + 0.8 / self._images**0.5
        for known, new in zip(ranges.halves, ranges.halves[::-1]):
            divisors = self._divisors_for(known)
            if (limit := float((known / divisors).max())) > 0:
                room = max(room, float((new / divisors).max()) / limit)
        return float(min(room, _MOST_HEADROOM))


def _relative(magnitude: Array) -> Array:
    """Return each channel's magnitude as a multiple of the median channel's."""
    if not (nonzero := magnitude[magnitude > 0]).size:
        return np.ones_like(magnitude)
    return np.asarray(np.maximum(magnitude / np.median(nonzero), _SMALLEST_MAGNITUDE))


def _reliability(ranges: Sequence[Ranges]) -> float:
    """Return how well the two halves of the images agree on the channels' sizes, from 0 to 1."""
    halves = [np.log(_relative(half)) for half in np.max([each.halves for each in ranges], 0)]
    spread = halves[0].var() + halves[-1].var()
    return max(0.0, float(1 - (halves[0] - halves[-1]).var() / (spread + 1e-9)))
