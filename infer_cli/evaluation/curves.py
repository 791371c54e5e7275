"""The figures that judge a model's scores: calibration, coverage, AUC and the best threshold.

A failed image has no score. It counts as not covered and as wrong, and is otherwise left out.
"""

import itertools
from typing import Any

import numpy as np

from infer_cli.evaluation.metrics import Pairs
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import can_be_multi_label
from infer_cli.support.arrays import Array

_CALIBRATION_BINS = 15  # As in Guo et al., "On Calibration of Modern Neural Networks".
_MIN_SCORES = [*(step / 20 for step in range(20)), 0.99]


def confidence(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """Compare the best class's score with how often that class is right."""
    scored = [(r.score, r.index in true) for r, true in pairs if r.score is not None]
    figures: dict[str, Any] = {"calibration_error": None, "calibration": [], "coverage": []}
    if not scored:
        return figures
    scores, right = map(np.array, zip(*scored))
    if spec.gives_probabilities:
        bins = _calibration(scores, right)
        error = sum(b["images"] * abs(b["accuracy"] - b["score"]) for b in bins) / len(scores)
        figures |= {"calibration_error": error, "calibration": bins}
    limits = _MIN_SCORES if spec.gives_probabilities else _spread_over(scores)
    figures["coverage"] = [
        {
            "min_score": limit,
            "coverage": float(kept.sum() / len(pairs)),
            "accuracy": float(right[kept].mean()),
        }
        for limit in limits
        if (kept := scores >= limit).any()
    ]
    return figures


def two_classes(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """For a model of two classes, compute the AUC and the threshold that gets most images right."""
    figures: dict[str, Any] = {"auc": None, "best_threshold": None}
    if spec.classes != 2 or spec.is_multi_label:
        return figures
    # Of two unrelated outputs the larger wins, and no threshold on one of them decides.
    by_difference = can_be_multi_label(spec)

    def evidence(result: Result) -> float:
        first, second = (p.score or 0 for p in sorted(result.top))
        return second - first if by_difference else second

    scored = [(evidence(result), true == (1,)) for result, true in pairs if len(result.top) == 2]
    if len({is_second for _, is_second in scored}) < 2:
        return figures
    scores, is_second = map(np.array, zip(*scored))
    values, places = np.unique(scores, return_inverse=True)
    firsts, seconds = (np.bincount(places, side, len(values)) for side in (~is_second, is_second))
    beaten = firsts.cumsum() - firsts / 2  # A tie counts half.
    figures["auc"] = float(seconds @ beaten / (firsts.sum() * seconds.sum()))
    if not by_difference and len(values) > 1:
        figures["best_threshold"] = _best_threshold(values, firsts, seconds, len(pairs))
    return figures


def _calibration(scores: Array, right: Array) -> list[dict[str, Any]]:
    """Return the bins that hold any image. Each includes its upper end."""
    edges = np.linspace(0, 1, _CALIBRATION_BINS + 1)
    numbers = np.searchsorted(edges[1:-1], scores)
    return [
        {
            "images": int(inside.sum()),
            "score": float(scores[inside].mean()),
            "accuracy": float(right[inside].mean()),
        }
        for number in range(_CALIBRATION_BINS)
        if (inside := numbers == number).any()
    ]


def _spread_over(scores: Array) -> list[float]:
    """Return round limits that each leave out about a tenth more of the scores."""
    values = np.unique(scores)
    places = np.searchsorted(values, np.quantile(scores, np.arange(10) / 10, method="lower"))
    below = np.append(values[0] - 1, values)
    return [_short_number_between(below[n], values[n]) for n in np.unique(places)]


def _best_threshold(values: Array, firsts: Array, seconds: Array, images: int) -> dict[str, float]:
    """`firsts` and `seconds` count each class's images at each of the ascending `values`.

    Of the gaps between values, take the one with most images right. On a tie take the one with the
    better balanced accuracy, and then the wider.
    """
    below, above = firsts.cumsum()[:-1], seconds.sum() - seconds.cumsum()[:-1]
    balanced = (below / firsts.sum() + above / seconds.sum()) / 2
    best = np.lexsort((np.diff(values), balanced, below + above))[-1]
    return {
        "threshold": _short_number_between(values[best], values[best + 1]),
        "top1": float((below + above)[best] / images),
    }


def _short_number_between(low: float, high: float) -> float:
    """Return a number of few digits that is well inside (low, high], so that noise is harmless."""
    middle, room = float(low + high) / 2, (high - low) / 4
    rounded = (round(middle, digits) for digits in itertools.count(1))
    number = next(x for x in rounded if abs(x - middle) <= room)
    return number if number > low else float(high)
