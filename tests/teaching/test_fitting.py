"""The last layer that `teach` fits, on features whose true distribution is known."""

import numpy as np
import pytest

from infer_cli.support.arrays import unit_length
from infer_cli.teaching.blending import softmax
from infer_cli.teaching.fitting import fit
from infer_cli.teaching.ridge import Ridge

MEANS = np.random.default_rng(0).normal(size=(6, 48))


def draw(counts, noise, seed):
    classes = np.repeat(np.arange(len(counts)), counts)
    features = MEANS[classes] + np.random.default_rng(seed).normal(0, noise, (len(classes), 48))
    return unit_length(features).astype(np.float32), classes


def tried(fitted, noise):
    """Return the scores of new examples, and their classes."""
    features, classes = draw([500] * 6, noise, seed=99)
    return softmax(features @ fitted.weights.T + fitted.bias), classes


def accuracy(fitted, noise):
    scores, classes = tried(fitted, noise)
    return (scores.argmax(1) == classes).mean()


@pytest.mark.parametrize("count", [2, 40])
def test_ridge_solves_the_weighted_least_squares_problem(count):
    features, classes = draw(counts := np.array([count, 1, 3, 2, 2, 5]), 1, seed=1)
    shares = 1 / (6 * counts[classes, None])
    centred = features - (shares * features).sum(0)
    penalty = np.sqrt(3 * (shares * centred**2).sum() / 48) * np.eye(48)
    targets = np.vstack([np.sqrt(shares) * np.eye(6)[classes], np.zeros((48, 6))])
    expected = np.linalg.lstsq(np.vstack([np.sqrt(shares) * centred, penalty]), targets, None)[0]
    weights, _ = Ridge(features, classes, np.arange(len(classes))).layer(3)
    np.testing.assert_allclose(weights.T, expected * (counts + 5) / counts, atol=1e-4)


@pytest.mark.parametrize("noise", [2, 3, 5])
def test_the_scores_and_the_cross_validation_foretell_the_accuracy(noise):
    features, classes = draw([80] * 6, noise, seed=1)
    fitted = fit(features, classes, None)
    scores, _ = tried(fitted, noise)
    assert scores.max(1).mean() == pytest.approx(accuracy(fitted, noise), abs=0.04)
    assert (fitted.held_out.best == classes).mean() == pytest.approx(
        accuracy(fitted, noise), abs=0.06
    )


def test_nothing_is_claimed_for_classes_that_do_not_differ():
    features, _ = draw([200], 1, seed=1)
    fitted = fit(features, classes := np.arange(200) % 2, None)
    assert (fitted.held_out.best == classes).mean() < 0.6
    assert fitted.held_out.best_score.mean() < 0.6


def test_a_class_of_two_examples_is_not_drowned():
    scores, classes = tried(fit(*draw([2, 2000, 2000, 500, 30, 1], 1.2, seed=1), None), 1.2)
    assert min((scores[classes == n].argmax(1) == n).mean() for n in range(6)) > 0.8


def test_one_example_holds_its_own_against_many():
    fitted = fit(*draw([60, 1], 2, seed=1), None)
    features, classes = draw([500, 500], 2, seed=99)
    right = (features @ fitted.weights.T + fitted.bias).argmax(1) == classes
    assert min(right[:500].mean(), right[500:].mean()) > 0.65
    assert len(fitted.held_out.rows) == 0


@pytest.mark.parametrize("count", [1, 4])
def test_names_count_as_far_as_they_help(count):
    examples, right = draw([count] * 6, 2, seed=1), 20 * unit_length(MEANS).astype(np.float32)
    alone, helped, misled = (fit(*examples, names) for names in (None, right, right[::-1]))
    assert helped.name_weight > 0.5 > 0.1 > misled.name_weight
    assert accuracy(helped, 2) > accuracy(alone, 2) + 0.1
    assert accuracy(misled, 2) > accuracy(alone, 2) - 0.03


def test_identical_features_give_a_finite_layer():
    fitted = fit(np.full((4, 4), 0.5, np.float32), np.array([0, 0, 1, 1]), None)
    assert np.isfinite(fitted.weights).all() and np.isfinite(fitted.bias).all()
