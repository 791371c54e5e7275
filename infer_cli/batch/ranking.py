"""From a model's output rows to its best classes and their scores."""

import numpy as np

from infer_cli.batch.records import Prediction
from infer_cli.classifier.task import Task
from infer_cli.preprocess.checks import Array

Ranking = tuple[Prediction, ...]


def rank(task: Task, rows: Array, top_k: int) -> list[Ranking | None]:
    """The best classes of each row, or None for a row that is not all numbers."""
    labels = task.labels
    if task.output.meaning == "indices":
        return [
            tuple(Prediction(i, labels[i], None) for i in row) for row in rows[:, :top_k].tolist()
        ]
    values = rows.astype(np.float64)
    peak = values.max(1, keepdims=True)  # NaN if any is.
    best = values.argmax(1)[:, None] if top_k == 1 else np.argsort(-values, 1, "stable")[:, :top_k]
    scores = np.take_along_axis(values, best, 1)
    with np.errstate(all="ignore"):
        if task.scores == "softmax":
            scores = np.exp(scores - peak) / np.exp(values - peak).sum(1, keepdims=True)
        elif task.scores == "sigmoid":
            scores = 1 / (1 + np.exp(-scores))
    scores = scores.clip(min=np.finfo(np.float32).min)  # A masked class is -inf, and JSON has none.
    return [
        tuple(Prediction(i, labels[i], score) for i, score in zip(indices, row)) if fine else None
        for indices, row, fine in zip(best.tolist(), scores.tolist(), np.isfinite(peak[:, 0]))
    ]
