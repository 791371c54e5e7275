"""OpenCV's filters, against outputs recorded from OpenCV."""

import numpy as np
from common import DATA

from infer_cli.preprocess import (
    Resize,
)


def test_opencvs_filters():
    arrays = np.load(DATA / "preprocessing.npz")
    keys = [key for key in arrays if key.startswith("opencv|")]
    assert len(keys) == 24
    for key in keys:
        _, name, height, width = key.split("|")
        got = Resize((int(height), int(width)), name)(arrays["picture_2"][:, :42])
        assert np.abs(got.astype(int) - arrays[key]).max() <= (name == "cubic"), key
