"""onnxruntime's providers: WebGPU for real, on a Vulkan driver that needs no GPU."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from common import DATA, PHOTOS, cli, color_model, records, save_model

import infer_cli as ic

RESNET = DATA / "mindir/ms2.10_resnet.mindir"


@pytest.fixture(scope="module")
def webgpu(tmp_path_factory):
    if not (prefix := os.environ.get("INFER_CLI_TEST_VULKAN")):
        pytest.skip("INFER_CLI_TEST_VULKAN does not name a conda prefix with mesa-lavapipe")
    (only_loader := tmp_path_factory.mktemp("vulkan") / "libvulkan.so.1").symlink_to(
        Path(prefix, "lib/libvulkan.so.1")
    )
    return {
        "LD_LIBRARY_PATH": str(only_loader.parent),
        "VK_DRIVER_FILES": str(next(Path(prefix, "share/vulkan/icd.d").glob("lvp*"))),
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    }


def test_a_plugin_provider_gives_the_cpus_answers(webgpu):
    expected = records(PHOTOS, "-m", RESNET)
    options = ["--device", "ort:webgpu", "--device-option", "preferredLayout=NCHW"]
    got = records(PHOTOS, "-m", RESNET, *options, env=webgpu)
    assert [r["index"] for r in got] == [r["index"] for r in expected]
    assert [r["score"] for r in got] == pytest.approx([r["score"] for r in expected], abs=1e-4)
    devices = json.loads(cli("devices", "--json", env=webgpu).stdout)["devices"]
    assert {"device": "ort:WebGpu", "status": "available"}.items() <= next(
        entry for entry in devices if "WebGpu" in entry["device"]
    ).items()


def test_options_reach_the_provider(webgpu):
    options = ["--device", "ort:WebGpu", "--device-option", "preferredLayout=sideways"]
    done = cli("classify", PHOTOS, "-m", RESNET, *options, env=webgpu, code=2)
    assert "sideways" in done.stderr
    assert "--device-option" in done.stderr


def test_nodes_that_land_on_the_cpu_are_an_error_unless_allowed(webgpu, here):
    text = """(float[N,2,2] x) => (float[N] y) {
        doubled = Add(x, x)  size = Shape(x)  same = Add(size, zero)
        square = Reshape(doubled, same)  y = Det(square) }"""
    save_model("m.onnx", text, zero=np.zeros(1, np.int64))
    np.savez("in.npz", x=np.float32([[[1, 2], [3, 4]]]))
    command = ["run", "m.onnx", "in.npz", "-o", "out.npz", "--device", "ort:WebGpu"]
    assert "cannot run 1 of 5 nodes: Det" in cli(*command, env=webgpu, code=2).stderr
    done = cli(*command, "--device-option", "allow_cpu_nodes=1", env=webgpu)
    assert "leaves to the CPU: 1 Det" in done.stderr
    assert np.load("out.npz")["output_0"] == pytest.approx([-8])
    save_model("m.onnx", "(float[N,2,2] x) => (float[N] y) { y = Det(x) }")
    cli(*command, "--device-option", "allow_cpu_nodes=1", env=webgpu, code=2)


def test_a_provider_that_cannot_start_is_unavailable(webgpu):
    env = webgpu | {"VK_DRIVER_FILES": "/nowhere.json"}
    done = cli("classify", PHOTOS, "-m", RESNET, "--device", "ort:WebGpu", env=env, code=2)
    assert "ort:WebGpu is unavailable" in done.stderr
    assert not done.stdout
    done = cli("classify", PHOTOS, "-m", RESNET, "--device", "ort:WebGpu,cpu", env=env)
    assert "running on cpu, because ort:WebGpu is unavailable" in done.stderr


@pytest.fixture
def asked(monkeypatch):
    """An onnxruntime that lists CANN and CUDA, and as the real one does, quietly uses the CPU."""
    calls, real = [], onnxruntime.InferenceSession

    def session(model, options, providers, **more):
        calls.append(providers)
        return real(model, options, providers=["CPUExecutionProvider"], **more)

    names = [f"{name}ExecutionProvider" for name in ("CANN", "CUDA", "CPU")]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    return calls


@pytest.mark.parametrize(
    "device, precision, provider, settings",
    [
        ("ascend", None, "CANN", {"device_id": "0", "precision_mode": "force_fp16"}),
        ("ascend:3", "fp32", "CANN", {"device_id": "3", "precision_mode": "force_fp32"}),
        ("ort:cuda:1", None, "CUDA", {"device_id": "1", "use_tf32": "0"}),
    ],
)
def test_what_a_built_in_provider_is_asked_for(
    asked, tmp_path, device, precision, provider, settings
):
    graph = ic.load(color_model(tmp_path / "m.onnx"))
    with pytest.raises(ic.DeviceError, match="could not start it"):
        ic.Model.build(graph, ic.Context(device, precision=precision))
    no_files = {"dump_om_model": "0"} if provider == "CANN" else {}
    assert asked == [[(f"{provider}ExecutionProvider", settings | no_files)]]


def test_threads_do_not_crash_a_provider(webgpu):
    done = cli("devices", "check", "ort:WebGpu", "--only", "concurrency", env=webgpu)
    assert "4 passed" in done.stdout
