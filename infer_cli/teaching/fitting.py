"""Fitting the last layer. Cross-validation chooses its settings, and measures its accuracy."""

from typing import NamedTuple

import numpy as np

from infer_cli.support.arrays import Array
from infer_cli.teaching.blending import Blend, best_blend, softmax, usual_example_factor
from infer_cli.teaching.ridge import Ridge

FOLDS = 5

_STRENGTHS = (3, 10, 1, 0.3, 0.1, 0.03)  # The first is the best where examples are few.
_CLEAR_GAIN = 1.0  # In the summed log loss. Another strength has to be this much better.
_MOST_SCORES_TO_BLEND, _LEAST_ROWS_TO_BLEND = 300_000, 1000
_ROWS_AT_A_TIME = 4096
_LEAST_FACTOR = 1e-3  # Even examples that show nothing decide the class, where nothing else does.


class HeldOut(NamedTuple):
    """What each example was taken for by a layer that was fitted without it.

    The only example of a class cannot be held out, and is not among the `rows`.
    """

    rows: Array
    best: Array
    best_score: Array
    own_score: Array  # That of the class that it is filed under.


class Fit(NamedTuple):
    weights: Array
    bias: Array
    name_weight: float  # How much the names count: 1 is as much as they do in `--classes`.
    held_out: HeldOut


def fit(features: Array, classes: Array, names: Array | None) -> Fit:
    """`features` have unit length. `names`, if given, is the layer that the names alone make."""
    count, everything = int(classes.max()) + 1, np.arange(len(classes))
    name_layer = np.zeros((count, features.shape[1]), np.float32) if names is None else names
    fold_of = _folds(classes)
    folds = np.unique(fold_of[fold_of >= 0])
    ridges = {fold: Ridge(features, classes, everything[fold_of != fold]) for fold in folds}

    whole = Ridge(features, classes, everything)
    usual = usual_example_factor(next(iter(ridges.values()), whole).counts)

    # If nothing can be held out, only the names can be tried on the examples.
    tried = _sample(everything[fold_of >= 0] if ridges else everything, classes)
    by_names = features[tried] @ name_layer.T

    def blend_at(strength: float) -> Blend:
        by_examples = np.zeros_like(by_names)
        for fold, ridge in ridges.items():
            (weights, bias), inside = ridge.layer(strength), fold_of[tried] == fold
            by_examples[inside] = features[tried[inside]] @ weights.T + bias
        return best_blend(by_examples, by_names, classes[tried], usual)

    blends = {strength: blend_at(strength) for strength in _STRENGTHS}
    strength = min(blends, key=lambda other: blends[other].loss)
    if blends[strength].loss > blends[_STRENGTHS[0]].loss - _CLEAR_GAIN:
        strength = _STRENGTHS[0]
    blend = blends[strength]

    def layer_of(ridge: Ridge) -> tuple[Array, Array]:
        weights, bias = ridge.layer(strength)
        # The last fit has more examples than those that the blend was chosen with.
        factor = max(blend.examples, _LEAST_FACTOR) * usual_example_factor(ridge.counts) / usual
        return factor * weights + blend.names * name_layer, factor * bias

    best, best_score, own_score = np.zeros_like(classes), *np.zeros((2, len(classes)))
    for fold, ridge in ridges.items():
        (weights, bias), inside = layer_of(ridge), everything[fold_of == fold]
        for rows in np.array_split(inside, 1 + len(inside) // _ROWS_AT_A_TIME):
            scores = softmax(features[rows] @ weights.T + bias)
            best[rows], best_score[rows] = scores.argmax(1), scores.max(1)
            own_score[rows] = scores[np.arange(len(rows)), classes[rows]]
    rows = everything[fold_of >= 0]
    return Fit(
        *layer_of(whole),
        name_weight=blend.names,
        held_out=HeldOut(rows, best[rows], best_score[rows], own_score[rows]),
    )


def _places_in_class(classes: Array) -> Array:
    """Number the examples of each class from 0, in a seeded random order."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    places = np.empty_like(classes)
    places[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return places


def _folds(classes: Array) -> Array:
    """Deal each class's examples to the folds in turn. Those that are never held out get -1.

    That is the only example of a class, and all of them if just one class has more. A layer that
    always gave that class would pass.
    """
    has_several = np.bincount(classes) > 1
    can_hold_out = has_several[classes] & (has_several.sum() > 1)
    return np.where(can_hold_out, _places_in_class(classes) % FOLDS, -1)


def _sample(rows: Array, classes: Array) -> Array:
    """Take as many rows as it needs to settle the blend, evenly from the classes."""
    most = max(_LEAST_ROWS_TO_BLEND, _MOST_SCORES_TO_BLEND // (int(classes.max()) + 1))
    return rows[np.argsort(_places_in_class(classes[rows]), kind="stable")[:most]]
