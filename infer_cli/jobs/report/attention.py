"""Ordering results by how much they are worth a person's look."""

from collections.abc import Sequence

from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec

GROUPS = ("Likely mislabels", "Other mistakes", "Unsure", "Least sure first", "Failed")
MISLABEL, MISTAKE, UNSURE, REST, FAILED = range(len(GROUPS))

_MISLABEL_ODDS = 4  # The model's answer has to be this many times as likely as the known class.


def place_of(result: Result, known: Sequence[int] | None, spec: Spec) -> tuple[int, float]:
    """Return the result's group, and a number by which it is sorted within that."""
    if not result.top:
        return FAILED, 0
    if known is not None and (dispute := _dispute(result, known, spec)):
        for_answer, for_known = dispute
        is_plain = for_answer >= max(0.5, _MISLABEL_ODDS * for_known)
        is_mislabel = is_plain and spec.gives_probabilities and result.score is not None
        return MISLABEL if is_mislabel else MISTAKE, for_known - for_answer
    return UNSURE if result.unsure else REST, _sureness(result, spec)


def _dispute(result: Result, known: Sequence[int], spec: Spec) -> tuple[float, float] | None:
    """If the answer is wrong, return the model's scores for it and for what is known.

    A class that is not among the runners-up is given the lowest of their scores.
    """
    scores = {p.index: p.score or 0 for p in result.top}
    lowest = min(scores.values())
    if not spec.is_multi_label:
        is_right = result.index in known
        return None if is_right else (result.score or 0, scores.get(known[0], lowest))
    given = {index for index, score in scores.items() if score >= (spec.threshold or 0)}
    extra = [scores[index] for index in given.difference(known)]
    lacking = [1 - scores.get(index, lowest) for index in set(known) - given]
    worst = max([*extra, *lacking], default=None)
    return None if worst is None else (worst, 1 - worst)


def _sureness(result: Result, spec: Spec) -> float:
    """With a threshold, that is how far the nearest score is from it."""
    if spec.threshold is None:
        return result.score or 0
    deciding = (p for p in result.top if spec.is_multi_label or p.index == 1)
    return min((abs((p.score or 0) - spec.threshold) for p in deciding), default=0)
