"""Whole MindIR exports against the outputs that MindSpore gave for them."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    DATA,
    PHOTOS,
    assert_matches,
    cli,
    either_set,
    records,
    whole_set,
)
from mindir_writer import Writer
from model_checks import KEY, MINDIR, check_export, refusal
from resnet_mindir import write_resnet

import infer_cli as ic


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_exports_of_every_release(which, subtests):
    folder = either_set(which, "mindir")
    index = json.loads((folder / "index.json").read_text())
    runnable = [entry for entry in index if entry.get("tolerance_relative_to_largest_output")]
    assert len(runnable) == {"selection": 36, "whole": 175}[which]
    for entry in runnable:
        with subtests.test(entry["file"]):
            check_export(folder / entry["file"], entry["tolerance_relative_to_largest_output"], KEY)


def test_a_file_made_by_other_people():
    check_export(whole_set("mindir_public") / "lenet_ms2.0.0a0.mindir")


def test_full_size_exports(subtests):
    if not (folder := os.environ.get("INFER_CLI_TEST_EXPORTS")):
        pytest.skip("INFER_CLI_TEST_EXPORTS is not set; see tests/generators")
    paths = sorted(Path(folder).glob("*.npz"))
    assert paths
    for path in paths:
        with subtests.test(path.stem):
            model = path.with_suffix("")
            check_export(model if model.is_dir() else path.with_suffix(".mindir"))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_gives_mindspores_answers_on_imagenet(name, tmp_path):
    folder = whole_set("imagenet")
    with open(folder / f"{name}_mindspore_top5.csv") as file:
        rows = list(csv.reader(file))[1:]
    assert len(rows) == {"resnet18": 500, "resnet50": 100}[name]
    model, rows = write_resnet(name, tmp_path / "resnet.mindir"), rows[::3]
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


@pytest.mark.parametrize("release", ["1.3", "2.10"])
def test_a_training_export(release):
    done = cli("inspect", MINDIR / f"ms{release}_train_mode.mindir", code=2)
    assert "training mode" in done.stderr
    assert "set_train(False)" in done.stderr


def test_every_unsupported_operator_is_listed_with_its_layer(tmp_path):
    net = Writer((1, 4))
    last = net.node("Cholesky", net.node("ReLU", net.node("Svd", b"x")))
    done = cli("inspect", net.save(tmp_path / "m.mindir", last), code=2)
    assert "Svd (at Default/layer0/Svd-op); Cholesky (at Default/layer2/Cholesky-op)" in done.stderr


def test_nesting_has_a_limit(tmp_path):
    value = 1
    for _ in range(40):
        value = (value,)
    net = Writer((1, 4))
    assert "more than 32 deep" in refusal(net.save(tmp_path / "value.mindir", net.constant(value)))

    net, last = Writer((1, 4)), b"x"
    for _ in range(2000):
        last = net.node("MakeTuple", last)
    assert "more than 32 deep" in refusal(net.save(tmp_path / "tuples.mindir", last))

    net, last = Writer((1, 4)), b"x"
    for _ in range(30):
        last = net.node("MakeTuple", last, last)
    assert "items" in refusal(net.save(tmp_path / "doubling.mindir", last))

    net = Writer((1, 4))
    loop = net.model.functions.add(name=b"loop")
    loop.input.add(name=b"y")
    loop.node.add(op_type=b"REF::loop", input=[b"y"], output=[b"z"])
    loop.output.add(name=b"z")
    assert "a loop" in refusal(net.save(tmp_path / "loop.mindir", net.node("REF::loop", b"x")))
