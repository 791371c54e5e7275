"""The head that answers with an image's features, and not with classes."""

import numpy as np

from infer_cli.spec.heads.head import Head
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Answer
from infer_cli.support.arrays import Array


class Embedding(Head):
    gives_probabilities = False

    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Answer]:
        return [row if np.isfinite(row).all() else () for row in rows.astype(np.float32)]
