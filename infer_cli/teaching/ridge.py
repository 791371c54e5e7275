"""Ridge regression from features to classes, in which every class counts the same."""

import numpy as np

from infer_cli.support.arrays import Array

_ROWS_AT_A_TIME = 4096
_NOISE_OF_AN_EXAMPLE = 5
"""How much one example varies, over how much its class differs from the others; found by trial.
A class's own n examples score about 1, and its new pictures only about n / (n + this).
"""


class Ridge:
    """Fits the `rows` of some features once, and then gives the layer for any strength cheaply."""

    def __init__(self, features: Array, classes: Array, rows: Array) -> None:
        counts, width = np.bincount(classes[rows]), features.shape[1]
        by_class = np.split(rows[np.argsort(classes[rows], kind="stable")], np.cumsum(counts)[:-1])
        means = np.array([features[own].mean(0, dtype=np.float64) for own in by_class])
        self.counts, self._centre = counts, means.mean(0)

        def weighted(some: Array) -> Array:
            shares = 1 / (len(counts) * counts[classes[some], None])
            centred = features[some] - self._centre.astype(np.float32)
            return np.asarray(centred * np.sqrt(shares, dtype=np.float32))

        # The axes and variances of the features, by whichever way has the smaller matrix.
        if len(rows) < width / 2:
            _, deviations, axes = np.linalg.svd(weighted(rows).astype(float), full_matrices=False)
            self._variances, self._axes = deviations**2, axes.T
        else:
            covariance = np.zeros((width, width))
            for start in range(0, len(rows), _ROWS_AT_A_TIME):
                chunk = weighted(rows[start : start + _ROWS_AT_A_TIME])
                covariance += chunk.T @ chunk
            self._variances, self._axes = np.linalg.eigh(covariance)
        self._mean_variance = max(self._variances.sum() / width, 1e-15)

        # At the centre, each class would score 1 / classes. Its scores are scaled up so that new
        # pictures get about 1. Otherwise a class of few examples would lose them to the others.
        self._at_centre = (counts + _NOISE_OF_AN_EXAMPLE) / counts / len(counts)
        self._targets = self._at_centre[:, None] * (means - self._centre) @ self._axes

    def layer(self, strength: float) -> tuple[Array, Array]:
        """Return weights and a bias. `strength` is the penalty, in units of the mean variance."""
        weights = self._targets / (self._variances + strength * self._mean_variance) @ self._axes.T
        bias = self._at_centre - weights @ self._centre
        return weights.astype(np.float32), bias.astype(np.float32)
