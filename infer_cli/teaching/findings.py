"""What cross-validation shows: the accuracy, the weak classes, and examples that look misfiled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from infer_cli.evaluation.metrics import wilson
from infer_cli.sources.source import Source
from infer_cli.support.arrays import Array
from infer_cli.teaching.fitting import HeldOut

WEAK_RECALL = 0.8
_MISFILED_ODDS = 4  # Another class has to be this many times as likely as an example's own.


def summary(
    names: Sequence[str], classes: Array, copies: Sequence[Sequence[Source]], held_out: HeldOut
) -> dict[str, Any]:
    """`classes` and `copies` have an entry for each example: its class, and its files."""
    true = classes[held_out.rows]
    right, checked = int((held_out.best == true).sum()), len(true)
    counts = np.bincount(classes).tolist()
    return {
        "checked": checked,
        "top1": right / checked if checked else None,
        "top1_interval": wilson(right, checked) if checked else None,
        "classes": [
            {"index": index, "label": name, "examples": counts[index]}
            | _how_it_did(index, names, held_out.best[true == index])
            for index, name in enumerate(names)
        ],
        "misfiled": [
            {
                "path": source.name,
                "label": names[true[number]],
                "looks_like": names[held_out.best[number]],
                "score": float(held_out.best_score[number]),
            }
            for number in _misfiled(held_out)
            for source in copies[held_out.rows[number]]
        ],
    }


def _how_it_did(index: int, names: Sequence[str], answers: Array) -> dict[str, Any]:
    recall = float((answers == index).mean()) if len(answers) else None
    mistakes = answers[answers != index]
    return {
        "recall": recall,
        "weak": recall is not None and recall < WEAK_RECALL,
        "taken_for": names[int(np.bincount(mistakes).argmax())] if len(mistakes) else None,
    }


def _misfiled(held_out: HeldOut) -> Array:
    """Return the places of those that another class fits far better, the plainest cases first."""
    doubtful = np.flatnonzero(held_out.best_score > _MISFILED_ODDS * held_out.own_score)
    return doubtful[np.argsort(held_out.own_score[doubtful], kind="stable")]
