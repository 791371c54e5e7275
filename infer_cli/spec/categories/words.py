"""`--classes`: the vectors of the classes' descriptions become an image tower's last layer.

The layer has a row for each description, and one more for a rival that stands for "none of these".
After a softmax over them all, each class gets the sum of its own rows. So the scores of a picture
that fits no class are all low, and it comes out as unsure.
"""

import json
from dataclasses import replace

import numpy as np

from infer_cli.errors import Error
from infer_cli.formats.edits import CosineLayer, Sums
from infer_cli.formats.graph import PROBABILITIES
from infer_cli.spec.backbone import backbone_spec, with_classes
from infer_cli.spec.categories.files import Categories, read_classes
from infer_cli.spec.categories.text_tower import TEMPLATES, TextTower
from infer_cli.spec.labels import Labels
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolver import Resolver
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

MIN_SCORE = 0.25
MOST_DESCRIPTIONS = 5000

# SigLIP's logit says by itself whether a text fits a picture, so its rival is a constant. With
# MIN_SCORE, this puts the line near -8.1: under most right names, and over most wrong ones.
_RIVAL_LOGIT = -7.0
_RIVAL_TEXT = "object"  # CLIP's logits have no such meaning, so there the rival is a vague word.


def words_spec(options: ModelOptions) -> Spec:
    classes = read_classes(options)  # Before the model, which may have to be downloaded.
    descriptions = [text for texts in classes.members.values() for text in texts]
    if len(descriptions) > MOST_DESCRIPTIONS:
        count = f"{classes.origin} has {len(descriptions):,} descriptions"
        raise Error(f"{count}, and the limit is {MOST_DESCRIPTIONS:,}")
    class_of = [index for index, texts in enumerate(classes.members.values()) for _ in texts]

    tower = TextTower(options.graph)
    vectors = tower.vectors([*descriptions, _RIVAL_TEXT] if tower.bias is None else descriptions)
    _refuse_twins(vectors, class_of, classes)
    # A class with many descriptions must not be likelier for that alone.
    bias = np.append(-np.log(np.bincount(class_of)[class_of]), 0)
    if tower.bias is not None:
        vectors = np.vstack([vectors, np.zeros_like(vectors[0])])
        bias[-1] = _RIVAL_LOGIT - tower.bias

    spec = with_classes(
        backbone_spec(Resolver(options), None),
        Labels([*classes.members], classes.origin),
        CosineLayer(tower.scale * vectors, bias),
        Sums(PROBABILITIES, (*class_of, None), len(classes.members)),
        identity=json.dumps([classes.members, TEMPLATES, _RIVAL_LOGIT]),
    )
    files = spec.sidecar_files | {*tower.files}
    return replace(spec, sidecar_files=files, min_score=MIN_SCORE, is_one_off=True)


def _refuse_twins(vectors: Array, class_of: list[int], classes: Categories) -> None:
    """Refuse two classes with a description that the model reads alike, as "dog" and "dog!"."""
    described, owners = vectors[: len(class_of)], np.array(class_of)
    are_twins = (described @ described.T > 1 - 1e-6) & (owners[:, None] < owners)
    for pair in np.argwhere(are_twins)[:1]:
        first, second = ([*classes.members][class_of[number]] for number in pair)
        both = f"the classes {first!r} and {second!r}"
        raise Error(f"in {classes.origin}, {both} repeat a description, as the model reads it")
