"""What the tests of model formats share."""

import numpy as np
import onnx
import pytest
from common import DATA, assert_matches, inputs_of

import infer_cli as ic

MINDIR, CONTAINERS = DATA / "mindir", DATA / "mindir_containers"
KEY = b"0123456789ABCDEF"


def check_export(path, tolerance=2e-5, key=None):
    expected, graph = np.load(path.with_suffix(".npz")), ic.load(path, key=key)
    assert_matches(ic.Model.build(graph).predict(inputs_of(expected)), expected, tolerance)
    onnx.checker.check_model(graph.to_onnx(), full_check=True)


def refusal(path, **keywords):
    with pytest.raises(ic.ModelError) as caught:
        ic.load(path, **keywords)
    return f"{caught.value} ({caught.value.hint})"
