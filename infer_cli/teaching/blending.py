"""How much to trust the examples and the class names, which is also what calibrates the scores.

A class's logit is `a * its score from the examples + b * its name's logit`. The two factors are
those that give held-out examples the lowest log loss. Few examples cannot settle them, so they are
drawn towards usual values.
"""

from typing import NamedTuple

import numpy as np

from infer_cli.support.arrays import Array

# The usual values were measured with three backbones on clothes and flowers.
_USUAL_NAME_FACTOR, _NAME_SPREAD = 0.6, 0.4
_EXAMPLE_SPREAD = 0.5  # As a share of the usual factor.
_OVERLAP = 0.55  # The share of what the examples show that good names have said already.
_MOST_STEPS = 30


class Blend(NamedTuple):
    loss: float
    examples: float
    names: float


def softmax(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(1, keepdims=True))


def usual_example_factor(counts: Array) -> float:
    """Return the factor that usually suits classes with these numbers of examples, and no names."""
    return float(np.mean(12 * counts / (counts + 7)))


def best_blend(by_examples: Array, by_names: Array, classes: Array, usual: float) -> Blend:
    """Both kinds of scores have a row for each held-out example. This is Newton's method.

    `usual` is the `usual_example_factor` of those that the scores were fitted on.
    """
    # A normal prior: `prior @ factors - centre` is how unusual they are, in standard deviations.
    prior = np.array([[1 / usual, _OVERLAP], [0, 1]]) / [[_EXAMPLE_SPREAD], [_NAME_SPREAD]]
    name_factor = _USUAL_NAME_FACTOR if by_names.any() else 0
    factors = np.array([usual * (1 - _OVERLAP * name_factor), name_factor])
    centre = prior @ factors
    scores, counts = np.stack([by_examples, by_names]).astype(float), np.bincount(classes)
    own = scores[:, np.arange(len(classes)), classes]
    # A small class's examples count for more, but not so much that one of them could decide.
    weights = 1 / np.sqrt(counts[classes])
    weights /= weights.mean()

    def loss(factors: Array) -> float:
        logits = np.tensordot(factors, scores, 1)
        peak = logits.max(1)
        log_total = peak + np.log(np.exp(logits - peak[:, None]).sum(1))
        unusualness = ((prior @ factors - centre) ** 2).sum() / 2
        return float(weights @ (log_total - factors @ own) + unusualness)

    def newton_step(factors: Array) -> Array:
        probabilities = softmax(np.tensordot(factors, scores, 1))
        expected = (scores * probabilities).sum(2)
        gradient = (expected - own) @ weights + prior.T @ (prior @ factors - centre)
        spread = (scores - expected[:, :, None]) * np.sqrt(probabilities * weights[:, None])
        hessian = np.tensordot(spread, spread, ((1, 2), (1, 2))) + prior.T @ prior
        free = (factors > 0) | (gradient < 0)  # Neither factor may be negative.
        step = np.zeros(2)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], -gradient[free])
        return step

    lowest = loss(factors)
    for _ in range(_MOST_STEPS):
        step = newton_step(factors)
        trials = (np.maximum(factors + step / 2**halvings, 0) for halvings in range(12))
        better = next(((x, value) for x in trials if (value := loss(x)) < lowest - 1e-6), None)
        if better is None:
            break
        factors, lowest = better
    return Blend(lowest, *factors.tolist())
