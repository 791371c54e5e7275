"""`infer_cli.classify`, and the public names."""

import threading

import numpy as np
import pytest
from common import PHOTOS, color_model, save_color

import infer_cli as ic
from infer_cli.preprocess import Decode, Execute


def test_the_public_names():
    assert all(getattr(ic, name).__doc__ for name in ic.__all__)
    assert all(
        issubclass(kind, ic.Error) for kind in (ic.ModelError, ic.DeviceError, ic.ImageError)
    )


def test_results_stream_and_the_paths_are_read_lazily(tmp_path):
    path, taken = save_color(tmp_path / "a.png"), []

    def endless():
        while True:
            taken.append(1)
            yield path

    before = threading.active_count()
    results = ic.classify(
        endless(), color_model(tmp_path / "m.onnx"), context=ic.Context(threads=2)
    )
    assert [next(results).index for _ in range(1000)] == [0] * 1000
    assert len(taken) < 2000
    del results
    for thread in threading.enumerate():
        if thread.name.startswith("infer-cli"):
            thread.join(10)
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    "wrong, complaint",
    [
        ({"paths": (PHOTOS / "cat.jpg").read_bytes()}, "takes paths, not bytes"),
        ({"paths": [np.zeros(3)]}, "takes paths, not ndarray"),
        ({"model": object()}, "name or path"),
        ({"context": "cpu"}, "must be a Context"),
        ({"recipe": Execute([Decode()])}, "not Execute"),
        ({"top_k": 2.5}, "top_k must be a whole number"),
        ({"batch_size": 0}, "batch_size must be from 1"),
        ({"min_score": "high"}, "min_score must be"),
    ],
)
def test_classify_says_which_argument_is_wrong(tmp_path, wrong, complaint):
    with pytest.raises(ic.Error, match=complaint):
        ic.classify(**{"paths": PHOTOS, "model": color_model(tmp_path / "m.onnx")} | wrong)
