"""The head for logits of classes that exclude each other."""

import numpy as np

from infer_cli.spec.heads.head import MonotonicHead, TopOutputs
from infer_cli.support.arrays import Array


class Softmax(MonotonicHead):
    needs_log_total = True

    def scores(self, top: TopOutputs) -> Array:
        return np.asarray(np.exp(top.values - top.log_total))
