"""The built-in recipes."""

from common import MEAN, STD

from infer_cli.preprocess import (
    CenterCrop,
    Normalize,
    Resize,
)
from infer_cli.preprocess.builtin import builtin


def test_the_mindspore_recipe_is_the_samples_chain():
    assert builtin("mindspore", (224, 224)).steps == (
        Resize(256),
        Normalize(MEAN, STD),
        CenterCrop((224, 224)),
    )
