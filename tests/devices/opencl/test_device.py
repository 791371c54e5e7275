"""Whole graphs on the opencl device, against MindSpore and the CPU."""

import json
import os

import numpy as np
import pytest
from common import (
    DATA,
    PHOTOS,
    assert_matches,
    cli,
    either_set,
    inputs_of,
    save_model,
)
from opencl_support import values

import infer_cli as ic
from infer_cli.devices.opencl.hardware import Hardware

OPENCL, CPU = ic.Context("opencl"), ic.Context("cpu")
FAMILIES = ("resnet", "resnext", "vgg", "mobile", "efficientnet", "densenet", "inception")


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_mindir_files_give_mindspores_outputs_or_are_refused(which):
    ran = []
    for path in sorted(either_set(which, "mindir").glob("*.mindir")):
        recorded = path.with_name(path.stem.removesuffix("_graph") + ".npz")
        if not recorded.exists() or any(word in path.name for word in ("encrypted", "train")):
            continue
        try:
            model = ic.Model.build(ic.load(path), OPENCL)
        except ic.DeviceError as error:
            assert error.kind == "unsupported"
            assert not any(word in path.name for word in (*FAMILIES, "reducemin", "fft")), error
            continue
        expected = np.load(recorded)
        assert_matches(
            model.predict(inputs_of(expected)), expected, 5e-3 if "fp16" in path.name else 1e-4
        )
        ran.append(path)
    assert len(ran) > (130 if which == "whole" else 20)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_real_resnets_stay_within_a_thousandth(name):
    model = os.getenv("INFER_CLI_TEST_RESNET18", name) if name == "resnet18" else name
    ours, theirs = (
        [sorted(r.top) for r in ic.classify(PHOTOS, model, context=c, scores="raw", top_k=1000)]
        for c in (OPENCL, CPU)
    )
    scores = [[p.score for top in each for p in top] for each in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_plan_fuses_shares_memory_and_then_only_enqueues(monkeypatch):
    model = ic.Model.build(ic.load(DATA / "mindir/ms2.10_resnet.mindir"), OPENCL)
    x = values(*model.inputs[0].shape)
    (first,) = model.predict([x])
    launches = model.executable.plan({model.inputs[0].name: x}).executor.launches
    assert sum(launch.label.startswith("elementwise") for launch in launches) == 1  # To NHWC.
    made = {launch.memories[0] for launch in launches}
    assert len({memory.backing for memory in made}) <= 7 < len(made)
    monkeypatch.setattr(Hardware, "kernel", None)
    monkeypatch.setattr("pyopencl.Buffer", None)
    model.predict([values(*x.shape, seed=1)])
    assert np.array_equal(model.predict([x])[0], first)


def test_other_graphs_are_refused_with_their_nodes(here):
    done = cli(
        "classify", PHOTOS, "-m", DATA / "mindir/ms1.10_vit.mindir", "--device", "opencl", code=2
    )
    assert "LayerNormalization (" in done.stderr
    model = save_model("m.onnx", "(float[1,12,2] x) => (float[1,12,2] y) { y = DFT(x) }")
    with pytest.raises(ic.DeviceError, match="its length is 12"):
        ic.Model.build(ic.load(model), OPENCL)


def test_the_conformance_suite_passes():
    found = json.loads(cli("devices", "check", "opencl", "--json").stdout)
    assert found["passed"] > 125


def test_bench_shows_each_kernels_time():
    model = DATA / "mindir/ms2.10_mobilenetv3.mindir"
    done = cli(
        "bench", "-m", model, "--device", "opencl", "--profile", "--json", "--seconds", "0.05"
    )
    kernels = {
        entry["operator"].split()[0]: entry["ms"]
        for entry in json.loads(done.stdout)["runs"][0]["operators"]
    }
    assert {"convolve", "depthwise", "reduce", "elementwise"} <= set(kernels)
    assert min(kernels.values()) > 0
