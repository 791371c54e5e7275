"""Accuracy, with its uncertainty, and where the mistakes are. A failed image counts as wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec

Pairs = Sequence[tuple[Result, int]]  # Each result with its true class.

_Z_95 = 1.959963984540054
_MOST_CONFUSIONS = 20


def wilson(right: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, which stays sound near 0 and 1."""
    centre = right + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(right * (total - right) / total + _Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (total + _Z_95**2) for sign in (-1, 1))
    return (low if right else 0.0), (high if right < total else 1.0)


def score(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """Compute top-1 and top-5 accuracy, each class's precision and recall, and confusions."""
    metrics: dict[str, Any] = {"scored": len(pairs)}
    for k in (1, 5):
        right = sum(true in [p.index for p in result.top[:k]] for result, true in pairs)
        measurable = pairs and (k == 1 or spec.output.meaning != "indices")
        metrics[f"top{k}"] = right / len(pairs) if measurable else None
        metrics[f"top{k}_interval"] = wilson(right, len(pairs)) if measurable else None
    outcomes = Counter((true, result.index) for result, true in pairs)
    images = Counter(true for _, true in pairs)
    predictions = Counter(result.index for result, _ in pairs if result.index is not None)
    metrics["classes"] = [
        {
            "index": index,
            "label": spec.labels[index],
            "images": images[index],
            "predicted": predictions[index],
            "precision": outcomes[index, index] / predictions[index]
            if predictions[index]
            else None,
            "recall": outcomes[index, index] / images[index] if images[index] else None,
        }
        for index in sorted({*images, *predictions})
    ]
    wrong = [
        (-n, true, other) for (true, other), n in outcomes.items() if other not in (None, true)
    ]
    metrics["confusions"] = [
        {
            "true_index": true,
            "true_label": spec.labels[true],
            "index": predicted,
            "label": spec.labels[predicted],
            "count": -count,
        }
        for count, true, predicted in sorted(wrong)[:_MOST_CONFUSIONS]
    ]
    return metrics


def true_class_score(pairs: Pairs) -> float:
    """Average the true class's score, taking 0 where it is not among the best five."""
    scores = (p.score or 0 for result, true in pairs for p in result.top[:5] if p.index == true)
    return sum(scores) / len(pairs)
