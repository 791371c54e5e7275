"""Choosing the guard's threshold."""

import numpy as np

from infer_cli.precision.margins import Comparison


def test_the_threshold_meets_its_goal_on_other_images():
    random = np.random.default_rng(0)
    exact = random.normal(0, 4, (100_000, 10))
    fast = exact + random.normal(0, 0.3, exact.shape)
    wrong, margins = exact.argmax(1) != fast.argmax(1), Comparison(exact, fast).margins
    assert wrong.mean() > 0.03
    for goal, most_again in ((0.998, 0.5), (0.98, 0.25), (0.5, 0)):
        for start in range(0, 1000, 100):
            threshold = Comparison(exact[start:][:100], fast[start:][:100]).threshold(goal)
            assert 1 - (wrong & (margins >= threshold)).mean() >= goal
            assert (margins < threshold).mean() <= most_again + 0.15 * (goal > 0.5)
