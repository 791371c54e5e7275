"""The .npz files that `run` reads and writes."""

import numpy as np
from common import assert_matches, cli, inputs_of
from model_checks import MINDIR

import infer_cli as ic


def test_run_takes_names_or_positions(tmp_path):
    expected, model = np.load(MINDIR / "ms2.10_two_inputs.npz"), MINDIR / "ms2.10_two_inputs.mindir"
    names = [tensor.name for tensor in ic.load(model).inputs]
    np.savez(tmp_path / "named.npz", **dict(zip(names, inputs_of(expected))))
    for inputs in (MINDIR / "ms2.10_two_inputs.npz", tmp_path / "named.npz"):
        cli("run", model, inputs, "-o", tmp_path / "out.npz")
        assert_matches(list(np.load(tmp_path / "out.npz").values()), expected)
