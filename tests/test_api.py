"""The Python API and the device interface."""

import threading

import numpy as np
import pytest
from support import DATA, MEAN, PHOTOS, STD, cli, color_model, save_color, save_model

import infer_cli as ic
from infer_cli import devices
from infer_cli.batch.planning import stream_count
from infer_cli.cpus import usable_cpus
from infer_cli.devices.interface import Description, Device, Executable, Refusal
from infer_cli.preprocess import HWC2CHW, CenterCrop, Decode, Execute, Normalize, Resize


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


class Board(Device, Executable):
    """A device that is not onnxruntime: it doubles its input, and knows only Add."""

    description = Description("board", "tests", "accelerator", ("fp16", "fp32"))

    def __init__(self, info):
        self.info = info

    def refusals(self, graph, config):
        nodes = graph.to_onnx().graph.node
        return [Refusal(n.op_type, n.output[0], "no kernel") for n in nodes if n.op_type != "Add"]

    def prepare(self, graph, config, export_to=None):
        return self

    def run(self, inputs):
        return {"y": inputs["x"] * 2 + self.info.device_id}

    def close(self):
        pass


def test_another_device_fits_behind_the_interface(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(devices._DRIVERS, "board", f"{__name__}:Board")
    doubling = ic.load(
        save_model(tmp_path / "a.onnx", "(float[1] x) => (float[1] y) { y = Add(x, x) }")
    )
    with ic.Model.build(doubling, ic.Context("board:3,cpu")) as model:
        assert (model.device, model.precision, model.predict([[1.0]])[0]) == ("board:3", "fp16", 5)
    with pytest.raises(ic.Error, match="closed"):
        model.predict([[1.0]])

    other = ic.load(color_model(tmp_path / "b.onnx"))
    with pytest.raises(ic.DeviceError, match=r"board cannot run 4 of 4 nodes: .*Gemm \(logits"):
        ic.Model.build(other, ic.Context("board"))
    assert ic.Model.build(other, ic.Context("board,cpu")).device == "cpu"
    assert "running on cpu, because board cannot run" in caplog.text


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--device", "cpuu,cpu"], "did you mean 'cpu'"),
        (["--device", "cpu:2"], "there is no cpu:2"),
        (["--device", "ascend"], "ascend is unavailable"),
        (["--device", "cpu", "--precision", "fp16"], "does not compute in fp16"),
    ],
)
def test_a_device_that_cannot_be_had_is_an_error(options, complaint):
    model = DATA / "mindir/ms2.10_lenet.mindir"
    assert complaint in cli("classify", PHOTOS, "-m", model, *options, code=2).stderr


def test_custom_operators_are_listed(tmp_path):
    path = save_model(tmp_path / "m.onnx", "(float[1] x) => (float[1] y) { y = vendor.Magic(x) }")
    with pytest.raises(ic.DeviceError, match="cpu cannot run 1 of 1 nodes: Magic"):
        ic.Model.build(ic.load(path), ic.Context("cpu"))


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
