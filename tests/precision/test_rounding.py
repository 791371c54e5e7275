"""Rounding weights."""

import numpy as np

from infer_cli.precision import rounding


def test_rounding_with_the_covariance_beats_rounding_to_nearest():
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 500, 8)) @ random.normal(size=(2, 8, 150))
    steps = random.uniform(-60, 60, (2, 5, 150))
    integers = rounding.rounded(steps, x.transpose(0, 2, 1) @ x / 500, 64)
    assert np.array_equal(integers, np.rint(integers))
    ours, nearest = (np.std(x @ (w - steps).transpose(0, 2, 1)) for w in (integers, np.rint(steps)))
    assert ours < nearest / 2
    assert np.array_equal(rounding.rounded(steps, np.zeros((2, 150, 150)), 64), np.rint(steps))
