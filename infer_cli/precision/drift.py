"""Noticing that a quick model strays further on a job's images than on those it was tried on."""

import enum
import itertools
import threading
from collections import deque

import numpy as np

from infer_cli.precision.close_calls import GOAL, LEAST_MARGIN, Margins
from infer_cli.precision.decisions import decision_of
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_CHECKED_IN_FP32_EVERY, _INT8_CHECKED_EVERY = 256, 64
_UNUSUAL = 0.2  # How far outside the range seen so far, as a share of its width.
_DRIFT_WINDOW = 16
_DRIFT_FACTOR = 2.5


class Check(enum.Enum):
    BY_NEXT_STAGE = enum.auto()
    IN_FP32 = enum.auto()


class SpotChecks:
    """Picks the images to run again although their answer is clear.

    int8 is checked more often, and on any image that is brighter, darker or of other contrast than
    those before, since it clips whatever lies outside the ranges that it was calibrated on.
    """

    def __init__(self) -> None:
        self._count = itertools.count()
        self._lowest, self._highest = np.full(2, np.inf), np.full(2, -np.inf)

    def next(self, sample: Array, is_int8: bool) -> Check | None:
        number = next(self._count)
        if not is_int8:
            return Check.IN_FP32 if (number + 1) % _CHECKED_IN_FP32_EVERY == 0 else None
        is_unusual = self._is_unusual(sample)
        if number % _CHECKED_IN_FP32_EVERY == 0:
            return Check.IN_FP32
        return Check.BY_NEXT_STAGE if is_unusual or number % _INT8_CHECKED_EVERY == 0 else None

    def _is_unusual(self, sample: Array) -> bool:
        values = sample.reshape(-1)[:: max(1, sample.size // 500) | 1].astype(np.float32)
        look = np.array([values.mean(), values.std()])
        room = _UNUSUAL * np.maximum(self._highest - self._lowest, 0)
        if ((self._lowest - room <= look) & (look <= self._highest + room)).all():
            return False
        self._lowest, self._highest = (
            np.minimum(self._lowest, look),
            np.maximum(self._highest, look),
        )
        return True


class DriftWatch:
    """Compares a quick model's answers with better ones, as a job goes on."""

    def __init__(self, spec: Spec) -> None:
        self._decision, self._lock = decision_of(spec), threading.Lock()
        self._noises = deque[float](maxlen=_DRIFT_WINDOW)
        self._trusted = self._wrong = 0

    def drift(self, margins: Margins, quick: Array, better: Array) -> float | None:
        """Record one image's two rows. If they show drift, return how much to widen margins."""
        if not (np.isfinite(quick.max()) and np.isfinite(better.max())):
            return None
        decision, rows = self._decision, (better[None], quick[None])
        gap = float(decision.margins(quick[None])[0])
        with self._lock:
            self._noises.append(decision.comparisons(*rows)[0].noise)
            self._trusted += gap >= margins.gap
            if gap >= margins.gap and not decision.agree(*rows)[0]:
                self._wrong += 1
                if self._wrong > 2 * (1 - GOAL) * self._trusted:
                    return 1.5 * gap / margins.gap
            # Until the window is full, the images that are missing from it count as noiseless.
            noise = sum(self._noises) / _DRIFT_WINDOW
            if noise > _DRIFT_FACTOR * max(margins.noise, LEAST_MARGIN):
                self._noises.clear()
                return noise / max(margins.noise, LEAST_MARGIN)
        return None
