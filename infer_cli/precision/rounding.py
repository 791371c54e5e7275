"""Rounding weights so that a layer's outputs, and not the weights themselves, change least.

The columns are rounded in turn, and each one's error is passed on to those still to come, as far
as their inputs correlate with it. This is the method of GPTQ (Frantar and others, 2022).
"""

import numpy as np

from infer_cli.support.arrays import Array

_DAMPING = 0.05
_BLOCK_SIZE = 64


def rounded(weights: Array, covariance: Array, largest: int) -> Array:
    """Round weights of (groups, outputs, inputs), given a (groups, inputs, inputs) covariance.

    No result is further from zero than `largest`.
    """

    def nearest(values: Array) -> Array:
        return np.asarray(np.rint(values).clip(-largest, largest))

    width = weights.shape[2]
    variance = np.diagonal(covariance, axis1=1, axis2=2).clip(min=0)
    order = np.argsort(-variance.mean(0))  # Largest first, while most columns can compensate.
    damping = _DAMPING * variance.mean(1)[:, None, None] + np.finfo(np.float32).tiny
    matrix = covariance[:, order[::-1]][:, :, order[::-1]] + damping * np.eye(width)
    try:
        factor = np.linalg.cholesky(matrix)[:, ::-1, ::-1]
    except np.linalg.LinAlgError:  # Inputs that hardly vary leave only noise in their covariance.
        return nearest(weights)
    # With matrix = F D F', F unit upper triangular, column j aims at w[j] + errors[:j] @ F[:j, j].
    factor = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).astype(np.float32)
    factor = np.ascontiguousarray(factor.transpose(0, 2, 1))
    wanted = np.ascontiguousarray(weights[:, :, order].transpose(0, 2, 1), np.float32)
    errors = np.zeros_like(wanted)
    for start in range(0, width, _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, width)
        targets = wanted[:, start:stop] + factor[:, start:stop, :start] @ errors[:, :start]
        for j in range(start, stop):
            carried = factor[:, j : j + 1, start:j] @ errors[:, start:j]
            errors[:, j] = wanted[:, j] - nearest(targets[:, j - start] + carried[:, 0])
    return nearest((wanted - errors).transpose(0, 2, 1)[:, :, np.argsort(order)])
