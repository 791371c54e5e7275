"""The head that reports the model's outputs as they are."""

from infer_cli.spec.heads.head import MonotonicHead, TopOutputs
from infer_cli.support.arrays import Array


class Raw(MonotonicHead):
    gives_probabilities = False

    def scores(self, top: TopOutputs) -> Array:
        return top.values
