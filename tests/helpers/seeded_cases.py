"""The seeded checkpoints, with the outputs that timm and transformers gave for them."""

import json
import lzma

import numpy as np
from common import DATA

CASES = json.loads(lzma.decompress((DATA / "seeded_checkpoints.json.xz").read_bytes()))


def assert_close(got, expected, tolerance=1e-4):
    """Compare relative to the largest expected value."""
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, 0, tolerance * np.abs(expected).max())
