"""The figures that count right and wrong answers. A failed image counts as wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from infer_cli.spec.results import Result, reaching
from infer_cli.spec.spec import Spec

Classes = tuple[int, ...]  # An image's classes: one, or for a multi-label model any number.
Pairs = Sequence[tuple[Result, Classes]]  # Each result with its true classes.

_Z_95 = 1.959963984540054
_MOST_CONFUSIONS = 20
_MOST_CLASSES_IN_MATRIX = 20


def wilson(right: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, which stays sound near 0 and 1."""
    centre = right + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(right * (total - right) / total + _Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (total + _Z_95**2) for sign in (-1, 1))
    return (low if right else 0.0), (high if right < total else 1.0)


def answered(result: Result, spec: Spec) -> Classes:
    """Return the best class, or every label that reaches a multi-label model's threshold."""
    top = reaching(result.top, spec.threshold or 0) if spec.is_multi_label else result.top[:1]
    return tuple(p.index for p in top)


def is_right(result: Result, true: Classes, spec: Spec, k: int = 1) -> bool:
    """Whether one of the best `k` is a true class. If there is none, no label may be given."""
    if not true:
        return not result.error and not answered(result, spec)
    return any(p.index in true for p in result.top[:k])


def accuracy(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """Compute top-1 and top-5 accuracy, with their intervals."""
    figures: dict[str, Any] = {"scored": len(pairs)}
    for k in (1, 5):
        right = sum(is_right(result, true, spec, k) for result, true in pairs)
        measurable = pairs and (k == 1 or spec.output.meaning != "indices")
        figures[f"top{k}"] = right / len(pairs) if measurable else None
        figures[f"top{k}_interval"] = wilson(right, len(pairs)) if measurable else None
    return figures


def by_class(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """Compute the precision, recall and F1 of each class that occurs, and their averages."""
    images, predicted, right, exact = Counter[int](), Counter[int](), Counter[int](), 0
    for result, true in pairs:
        answer = set(answered(result, spec))
        images.update(true)
        predicted.update(answer)
        right.update(answer.intersection(true))
        exact += answer == set(true) and not result.error
    classes: list[dict[str, Any]] = [
        {
            "index": index,
            "label": spec.labels[index],
            "images": images[index],
            "predicted": predicted[index],
            "precision": right[index] / predicted[index] if predicted[index] else None,
            "recall": right[index] / images[index] if images[index] else None,
            "f1": 2 * right[index] / (images[index] + predicted[index]),
        }
        for index in sorted({*images, *predicted})
    ]
    recalls = [entry["recall"] for entry in classes if entry["images"]]
    return {
        "macro_f1": fmean(entry["f1"] for entry in classes) if classes else None,
        "micro_f1": 2 * right.total() / (images.total() + predicted.total()) if classes else None,
        "balanced_accuracy": fmean(recalls) if recalls and not spec.is_multi_label else None,
        "exact_match": exact / len(pairs) if pairs and spec.is_multi_label else None,
        "classes": classes,
    }


def confusions(pairs: Pairs, spec: Spec) -> dict[str, Any]:
    """List the commonest mistakes, and give the whole matrix if it is small enough to read."""
    if spec.is_multi_label or not pairs:
        return {"confusions": [], "confusion_matrix": None}
    counts = Counter((true, result.index) for result, (true,) in pairs if result.index is not None)
    mistakes = [(true, index) for true, index in counts if index != true]
    mistakes.sort(key=lambda pair: (-counts[pair], pair))
    commonest = [
        {
            "true_index": true,
            "true_label": spec.labels[true],
            "index": index,
            "label": spec.labels[index],
            "count": counts[true, index],
        }
        for true, index in mistakes[:_MOST_CONFUSIONS]
    ]
    indices = sorted({true for _, (true,) in pairs} | {index for _, index in counts})
    if len(indices) > _MOST_CLASSES_IN_MATRIX:
        return {"confusions": commonest, "confusion_matrix": None}
    matrix = {
        "indices": indices,
        "labels": [spec.labels[index] for index in indices],
        "counts": [[counts[true, index] for index in indices] for true in indices],
    }
    return {"confusions": commonest, "confusion_matrix": matrix}


def true_class_score(pairs: Pairs) -> float:
    """Average the true classes' scores, taking 0 for one that is not among the best five."""
    scores = (p.score or 0 for result, true in pairs for p in result.top[:5] if p.index in true)
    return sum(scores) / len(pairs)
