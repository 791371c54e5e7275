"""The head for a single logit, and for multi-label models, whose classes are independent."""

import numpy as np

from infer_cli.spec.heads.head import MonotonicHead, TopOutputs
from infer_cli.support.arrays import Array


class Sigmoid(MonotonicHead):
    def scores(self, top: TopOutputs) -> Array:
        return np.asarray(1 / (1 + np.exp(-top.values)))
