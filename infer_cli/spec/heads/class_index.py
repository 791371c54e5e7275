"""The head for a graph that ends in ArgMax or TopK, and so gives classes without scores."""

from infer_cli.spec.heads.head import Head
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Prediction, Ranking
from infer_cli.support.arrays import Array


class ClassIndex(Head):
    def rank(self, rows: Array, top_k: int, labels: Labels) -> list[Ranking]:
        indices = rows[:, :top_k].astype(int).tolist()
        return [tuple(Prediction(i, labels[i], None) for i in row) for row in indices]
