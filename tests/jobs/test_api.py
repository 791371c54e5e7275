"""The Python API and the device interface."""

import threading

import numpy as np
import pytest
from common import MEAN, PHOTOS, STD, color_model, save_color

import infer_cli as ic
from infer_cli.preprocess import HWC2CHW, CenterCrop, Decode, Execute, Normalize, Resize
from infer_cli.runners.batching import stream_count
from infer_cli.support.cpus import usable_cpus


def test_the_flow_step_by_step():
    context = ic.Context([ic.DeviceInfo("cuda", device_id=0), ic.DeviceInfo("cpu")])
    model = ic.Model.build(ic.load("resnet18"), context)
    chain = Execute([Decode(), Resize(256), Normalize(MEAN, STD), CenterCrop(224), HWC2CHW()])
    outputs = model.predict([chain((PHOTOS / "espresso.jpg").read_bytes())[None]])
    assert outputs[0].argmax() == 967
    assert model.outputs == (ic.TensorInfo("logits", np.dtype("float32"), (None, 1000)),)


def test_the_public_names():
    assert all(getattr(ic, name).__doc__ for name in ic.__all__)
    assert all(
        issubclass(kind, ic.Error) for kind in (ic.ModelError, ic.DeviceError, ic.ImageError)
    )


@pytest.mark.parametrize(
    "inputs, complaint",
    [
        ([], "takes x float32"),
        ({"other": np.zeros((1, 3, 8, 8))}, "but got other"),
        ([np.zeros((3, 8, 8))], r"has shape \[3, 8, 8\], but the model takes \[\?, 3, 8, 8\]"),
        ([np.zeros((1, 3, 8, 8), complex)], "do not fit in float32"),
    ],
)
def test_predict_names_a_wrong_input(inputs, complaint, tmp_path):
    model = ic.Model.build(ic.load(color_model(tmp_path / "m.onnx")))
    with pytest.raises(ic.Error, match=complaint):
        model.predict(inputs)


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
    "groups, files, expected",
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/on/the/host", {"cpu.max": "10000 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_threads_follow_the_affinity_mask_and_the_quota(
    groups, files, expected, tmp_path, monkeypatch
):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": groups, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(
    "batches, threads, streams",
    [(1, 2, 1), (3, 2, 1), (4, 2, 2), (None, 2, 2), (1, 16, 1), (4, 16, 4), (63, 16, 16)],
)
def test_little_work_gets_one_wide_stream(batches, threads, streams):
    assert stream_count(batches, threads) == streams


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


def test_build_checks_its_arguments_and_spells_the_device_one_way(tmp_path):
    graph = ic.load(color_model(tmp_path / "m.onnx"))
    assert ic.Model.build(graph, ic.Context("CPU")).device == "cpu"
    for wrong in ({"context": "cpu"}, {"streams": 0}):
        with pytest.raises(ic.Error, match="must be a"):
            ic.Model.build(graph, **wrong)
