"""Rounding weights so that a layer's outputs, and not the weights themselves, change least.

The columns are rounded in turn, and each one's error is passed on to those still to come, as far
as their inputs move with its own. This is the method of GPTQ (Frantar and others, 2022).
"""

import numpy as np

from infer_cli.support.arrays import Array

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits: 2 * 255 * 64 still fits.
LARGEST_WEIGHT = 64

_DAMPING = 0.05
_STRIDE = 64


def rounded(steps: Array, covariance: Array) -> Array:
    """Round groups x outputs x inputs, given groups x inputs x inputs."""
    width = steps.shape[2]
    variance = np.diagonal(covariance, axis1=1, axis2=2).clip(min=0)
    order = np.argsort(-variance.mean(0))  # The liveliest first, while most can make up for them.
    damping = _DAMPING * variance.mean(1)[:, None, None] + np.finfo(np.float32).tiny
    matrix = covariance[:, order[::-1]][:, :, order[::-1]] + damping * np.eye(width)
    try:
        factor = np.linalg.cholesky(matrix)[:, ::-1, ::-1]
    except np.linalg.LinAlgError:  # Inputs that hardly vary leave only noise in their covariance.
        return _nearest(steps)
    # With matrix = F D F', F unit upper triangular, column j aims at w[j] + errors[:j] @ F[:j, j].
    factor = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).astype(np.float32)
    factor = np.ascontiguousarray(factor.transpose(0, 2, 1))
    wanted = np.ascontiguousarray(steps[:, :, order].transpose(0, 2, 1), np.float32)
    errors = np.zeros_like(wanted)
    for start in range(0, width, _STRIDE):
        stop = min(start + _STRIDE, width)
        aims = wanted[:, start:stop] + factor[:, start:stop, :start] @ errors[:, :start]
        for j in range(start, stop):
            owed = factor[:, j : j + 1, start:j] @ errors[:, start:j]
            errors[:, j] = wanted[:, j] - _nearest(aims[:, j - start] + owed[:, 0])
    return _nearest((wanted - errors).transpose(0, 2, 1)[:, :, np.argsort(order)])


def _nearest(steps: Array) -> Array:
    result: Array = np.rint(steps).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    return result
