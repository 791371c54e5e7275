"""From a model's output rows to its best classes and their scores."""

import numpy as np

from infer_cli.spec.results import Prediction
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

Ranking = tuple[Prediction, ...]


def rank(spec: Spec, rows: Array, top_k: int) -> list[Ranking | None]:
    """The best classes of each row, or None for a row that is not all numbers."""
    if spec.output.meaning == "indices":
        return from_best(spec, rows[:, :top_k])
    values = rows.astype(np.float64)
    peak = values.max(1, keepdims=True)  # NaN if any is.
    best = values.argmax(1)[:, None] if top_k == 1 else np.argsort(-values, 1, "stable")[:, :top_k]
    total = peak
    if spec.scores == "softmax":
        with np.errstate(all="ignore"):
            total = peak + np.log(np.exp(values - peak).sum(1, keepdims=True))
    return from_best(spec, np.hstack([best, np.take_along_axis(values, best, 1), peak, total]))


def from_best(spec: Spec, best: Array) -> list[Ranking | None]:
    """Each row has k classes, their k outputs, the greatest output, and the log of the sum of all
    their exponentials; or for a model that gives only classes, just those.
    """
    labels = spec.labels
    if spec.output.meaning == "indices":
        return [
            tuple(Prediction(i, labels[i], None) for i in row) for row in best.astype(int).tolist()
        ]
    indices, scores = np.hsplit(best[:, :-2], 2)
    with np.errstate(all="ignore"):
        if spec.scores == "softmax":
            scores = np.exp(scores - best[:, -1:])
        elif spec.scores == "sigmoid":
            scores = 1 / (1 + np.exp(-scores))
    scores = scores.clip(min=np.finfo(np.float32).min)  # A masked class is -inf, and JSON has none.
    rows = zip(indices.astype(int).tolist(), scores.tolist(), np.isfinite(best[:, -2]).tolist())
    return [
        tuple([Prediction(i, labels[i], score) for i, score in zip(classes, row)]) if fine else None
        for classes, row, fine in rows
    ]
