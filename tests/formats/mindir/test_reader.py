"""What is read from a MindIR file beside its graph: weights and embedded preprocessing."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from common import PHOTOS, cli, peak_megabytes, records
from mindir_writer import Writer
from model_checks import CONTAINERS, MINDIR, refusal

import infer_cli as ic
from infer_cli.formats.mindir import reader


def test_declared_sizes_allocate_nothing(tmp_path):
    net = Writer((1, 4))
    last = net.node("Add", b"x", net.weight(np.ones(4)))
    net.model.graph.parameter[0].dims[:] = [2**16, 2**14]
    path = net.save(tmp_path / "m.mindir", last)
    assert "needs 4,294,967,296 bytes, but has 16" in refusal(path)
    assert peak_megabytes("inspect", path, code=2) < 200


@pytest.mark.parametrize("release", ["1.3", "2.10"])
def test_split_weights_are_needed_and_watched(release, tmp_path):
    graph = Path(shutil.copy(MINDIR / f"ms{release}_split_graph.mindir", tmp_path))
    folder = f"ms{release}_split_variables"
    assert folder in cli("inspect", graph, code=2).stderr
    shutil.copytree(MINDIR / folder, tmp_path / folder)
    ic.load(graph)
    data = tmp_path / folder / "data_0"
    data.write_bytes(data.read_bytes()[:200])
    with pytest.raises(ic.ModelError, match="cut off"):
        ic.load(graph)


@pytest.mark.parametrize("name", ["to_tensor", "crop_and_pad", "two_paddings"])
def test_embedded_preprocessing_gives_the_datasets_tensor(name, tmp_path):
    model = CONTAINERS / f"{name}.mindir"
    done = cli("preprocess", PHOTOS / "cat.jpg", "-m", model, "--exact", "-o", tmp_path / "x.npy")
    expected = np.load(CONTAINERS / "expected.npz")[name]
    tensor = np.load(tmp_path / "x.npy")
    assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(tensor, expected, 0, 1e-6)
    assert done.stderr == ""


@pytest.mark.parametrize("name", ["ms2.10_preprocess", "ms1.10_preprocess_rescale"])
def test_inspect_says_that_the_recipe_is_embedded(name):
    assert "from the preprocessing embedded in" in cli("inspect", MINDIR / f"{name}.mindir").stdout


def test_an_embedded_training_step_stops_classify_but_not_run(tmp_path):
    model = CONTAINERS / "random.mindir"
    assert "RandomHorizontalFlip" in cli("classify", PHOTOS, "-m", model, code=2).stderr
    assert len(records(PHOTOS, "-m", model, "--recipe", "mindspore")) == 3
    cli("run", model, CONTAINERS / "expected.npz", "-o", tmp_path / "out.npz")


def test_a_first_load_parses_the_file_once(monkeypatch, cache_folder):
    parse = Mock(wraps=reader.MindIR)
    monkeypatch.setattr(reader, "MindIR", parse)
    ic.load(MINDIR / "ms2.10_lenet.mindir").to_onnx()
    assert parse.call_count == 1
