"""The seeded checkpoints, with the outputs that timm and transformers gave for them."""

import json
import lzma
import re
from importlib import import_module

import numpy as np
from common import DATA

from infer_cli.models.architectures import ARCHITECTURES

CASES = json.loads(lzma.decompress((DATA / "seeded_checkpoints.json.xz").read_bytes()))


def assert_close(got, expected, tolerance=1e-4):
    """Compare relative to the largest expected value."""
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, 0, tolerance * np.abs(expected).max())


def builder_of(config):
    """The module of models/architectures that the table gives for a config, or None."""
    library = "timm" if "architecture" in config else "transformers"
    name = config.get("architecture") or config["model_type"]
    rows = (
        row for row in ARCHITECTURES if row.library == library and re.fullmatch(row.names, name)
    )
    return next((import_module(f"infer_cli.models.architectures.{r.module}") for r in rows), None)
