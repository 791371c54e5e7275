"""Accuracy with its uncertainty, the mistakes, and the gates. A failed image counts as wrong."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from infer_cli.evaluation.options import EvalOptions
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
    outcomes = Counter((true, result.index) for result, true in pairs if result.index is not None)
    images = Counter(true for _, true in pairs)
    predicted = Counter(index for _, index in outcomes.elements())
    metrics["classes"] = [
        {
            "index": index,
            "label": spec.labels[index],
            "images": images[index],
            "predicted": predicted[index],
            "precision": outcomes[index, index] / predicted[index] if predicted[index] else None,
            "recall": outcomes[index, index] / images[index] if images[index] else None,
        }
        for index in sorted({*images, *predicted})
    ]
    mistakes = [(true, index) for true, index in outcomes if index != true]
    mistakes.sort(key=lambda pair: (-outcomes[pair], pair))
    metrics["confusions"] = [
        {
            "true_index": true,
            "true_label": spec.labels[true],
            "index": index,
            "label": spec.labels[index],
            "count": outcomes[true, index],
        }
        for true, index in mistakes[:_MOST_CONFUSIONS]
    ]
    return metrics


def true_class_score(pairs: Pairs) -> float:
    """Average the true class's score, taking 0 where it is not among the best five."""
    scores = (p.score or 0 for result, true in pairs for p in result.top[:5] if p.index == true)
    return sum(scores) / len(pairs)


def judge_gates(summary: Mapping[str, Any], options: EvalOptions) -> list[dict[str, Any]]:
    """Return the gates that decide the exit code. They use the measured value, not its interval."""
    checks = [
        (f"min-{name}", limit, summary[name], summary[name] >= limit)
        for name, limit in (("top1", options.min_top1), ("top5", options.min_top5))
        if limit is not None
    ]
    if summary["baseline"]:
        limit, changed = options.max_changed or 0, summary["baseline"]["changed"]
        checks.append(("max-changed", limit, changed, changed <= limit))
    return [dict(zip(("name", "limit", "value", "passed"), check)) for check in checks]
