"""MindIR files against the outputs that MindSpore gave for them."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from common import DATA, PHOTOS, assert_matches, cli, either_set, inputs_of, records, whole_set
from resnet_mindir import write_resnet

import infer_cli as ic

MINDIR, CONTAINERS = DATA / "mindir", DATA / "mindir_containers"
KEY = b"0123456789ABCDEF"


def check(path, tolerance=2e-5, key=None):
    expected, graph = np.load(path.with_suffix(".npz")), ic.load(path, key=key)
    assert_matches(ic.Model.build(graph).predict(inputs_of(expected)), expected, tolerance)
    onnx.checker.check_model(graph.to_onnx(), full_check=True)


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_exports_of_every_release(which, subtests):
    folder = either_set(which, "mindir")
    index = json.loads((folder / "index.json").read_text())
    runnable = [entry for entry in index if entry.get("tolerance_relative_to_largest_output")]
    assert len(runnable) == {"selection": 36, "whole": 175}[which]
    for entry in runnable:
        with subtests.test(entry["file"]):
            check(folder / entry["file"], entry["tolerance_relative_to_largest_output"], KEY)


def test_a_file_made_by_other_people():
    check(whole_set("mindir_public") / "lenet_ms2.0.0a0.mindir")


@pytest.mark.parametrize("path", sorted(DATA.glob("mindir_cases/*.mindir")), ids=lambda p: p.stem)
def test_operators_with_other_arguments(path):
    check(path)


def test_full_size_exports(subtests):
    if not (folder := os.environ.get("INFER_CLI_TEST_EXPORTS")):
        pytest.skip("INFER_CLI_TEST_EXPORTS is not set; see tests/generators")
    paths = sorted(Path(folder).glob("*.npz"))
    assert paths
    for path in paths:
        with subtests.test(path.stem):
            model = path.with_suffix("")
            check(model if model.is_dir() else path.with_suffix(".mindir"))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_gives_mindspores_answers_on_imagenet(name, tmp_path):
    folder = whole_set("imagenet")
    with open(folder / f"{name}_mindspore_top5.csv") as file:
        rows = list(csv.reader(file))[1:]
    assert len(rows) == {"resnet18": 500, "resnet50": 100}[name]
    model = write_resnet(name, tmp_path / "resnet.mindir")
    paths = [folder / "images" / row[0] for row in rows]
    for row, result in zip(
        rows, ic.classify(paths, model, top_k=8, exact=True, scores="raw"), strict=True
    ):
        logits = {p.index: p.score for p in result.top}
        assert result.index == int(row[1]), row[0]
        np.testing.assert_allclose([logits[int(i)] for i in row[1:6]], np.float64(row[6:]), 0, 1e-3)


@pytest.mark.parametrize("name", ["ms2.10_resnet_pad", "ms2.0_resnet_pad", "ms1.3_resnet"])
def test_padding_bias_and_batch_norm_are_fused(name):
    nodes = ic.load(MINDIR / f"{name}.mindir").to_onnx().graph.node
    kinds = {"Conv", "Relu", "Add", "MaxPool", "GlobalAveragePool", "Flatten", "Reshape", "Gemm"}
    kinds |= {"AveragePool", "Squeeze"}
    assert {node.op_type for node in nodes} <= kinds
    results = {node.output[0] for node in nodes}
    assert all(set(node.input) <= results for node in nodes if node.op_type == "Add")


def test_both_branches_of_an_if():
    model = ic.Model.build(ic.load(DATA / "mindir_cases/ms2.10_branches.mindir"))
    ones = np.ones((2, 4, 7, 10), np.float32)
    for value, first, second in [(0.5, 1, 0.5), (2, 9, 2), (-1, -2, -1), (-1e5, -100001, 1e5)]:
        y, z = model.predict([ones * value])
        assert (set(y.ravel()), set(z.ravel())) == ({first}, {second})


def test_run_takes_names_or_positions(tmp_path):
    expected, model = np.load(MINDIR / "ms2.10_two_inputs.npz"), MINDIR / "ms2.10_two_inputs.mindir"
    names = [tensor.name for tensor in ic.load(model).inputs]
    np.savez(tmp_path / "named.npz", **dict(zip(names, inputs_of(expected))))
    for inputs in (MINDIR / "ms2.10_two_inputs.npz", tmp_path / "named.npz"):
        cli("run", model, inputs, "-o", tmp_path / "out.npz")
        assert_matches(list(np.load(tmp_path / "out.npz").values()), expected)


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


ENCRYPTED = ["ms1.3_encrypted", "ms2.10_encrypted", "ms2.10_encrypted_cbc"]


@pytest.mark.parametrize("name", ENCRYPTED)
def test_keys(name):
    path = MINDIR / f"{name}.mindir"
    for ending in (b"\n", b"\r\n"):
        check(path, key=KEY + ending)
    for key, complaint in [
        (None, "key is missing"),
        (KEY[::-1], "key is wrong"),
        (b"abc", "3 bytes"),
    ]:
        with pytest.raises(ic.ModelError, match=complaint):
            ic.load(path, key=key)


@pytest.mark.parametrize("mode", ["gcm", "cbc"])
def test_split_and_encrypted_with_a_key_that_ends_in_a_newline(mode):
    expected = np.load(CONTAINERS / "expected.npz")
    graph = ic.load(CONTAINERS / f"{mode}_graph.mindir", key=b"a key that ends in a newline..\r\n")
    assert_matches(ic.Model.build(graph).predict(inputs_of(expected)), expected)


def test_a_decrypted_model_reaches_no_cache(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("infer_cli.devices.choosing._MIN_CACHED_BYTES", 0)
    monkeypatch.setattr("infer_cli.support.cache.store", lambda *a, **k: pytest.fail("cached"))
    graph = ic.load(MINDIR / "ms2.10_encrypted.mindir", key=KEY)
    assert all(result.top for result in ic.classify(PHOTOS, graph))
    (tmp_path / "key").write_bytes(KEY + b"\n")
    model = [MINDIR / "ms2.10_encrypted.mindir", "--key-file", tmp_path / "key"]
    assert "decrypted" in cli("convert", *model, "-o", tmp_path / "plain.onnx").stderr
    assert not cache_folder.exists()


def test_the_crypto_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.exceptions", None)
    with pytest.raises(ic.ModelError, match="crypto extra"):
        ic.load(MINDIR / "ms2.10_encrypted.mindir", key=KEY)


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


@pytest.mark.parametrize(
    "name", ["ms2.10_resnet", "ms2.10_preprocess", "ms1.1_lenet", "ms1.6_control_flow"]
)
def test_a_converted_model_is_plain_onnx_with_the_same_records(name, tmp_path):
    source, target = MINDIR / f"{name}.mindir", tmp_path / "out/model.onnx"
    target.parent.mkdir()
    (tmp_path / "names").write_text("".join(f"class, {n}\n" for n in range(10)))
    cli("convert", source, "-o", target, "--labels", tmp_path / "names")
    onnx.checker.check_model(model := onnx.load(target), full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (9, 20)
    expected, session = np.load(MINDIR / f"{name}.npz"), onnxruntime.InferenceSession(target)
    assert_matches(session.run(None, {session.get_inputs()[0].name: expected["input_0"]}), expected)
    before = records(PHOTOS, "-k", "3", "-m", source, "--labels", tmp_path / "names")
    assert records(PHOTOS, "-k", "3", "-m", target) == before
