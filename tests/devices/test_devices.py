"""Listing and choosing devices, and other packages' drivers."""

import json
import subprocess
import sys

import numpy as np
import pytest
from common import DATA, PHOTOS, cli, color_model, on_path, plugin, records, save_color, save_model

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("color_default")

# It takes only fixed shapes and Add, doubles its input, and tells what it was asked for.
BOARD = """
    import sys
    from infer_cli.driver import *

    class Driver(Device, Executable):
        def __init__(self, info):
            if info.device_id > 1:
                raise DeviceError(f"{info} is unavailable: unplugged", hint="plug it in")
            self.info = info
            self.description = Description(
                name="board", vendor="tests", type="accelerator", precisions=("fp16", "fp32"),
                performance_modes=True)

        def count(self):
            return 3

        def refusals(self, graph, config):
            others = [node for node in graph.to_onnx().graph.node if node.op_type != "Add"]
            return [Refusal(node.op_type, node.output[0], "no kernel") for node in others]

        def prepare(self, graph, config, export_to=None):
            dims = [d.dim_value for d in graph.to_onnx().graph.input[0].type.tensor_type.shape.dim]
            print(graph.inputs[0].shape, dims, config.precision, config.performance_mode,
                  config.priority, dict(self.info.options), file=sys.stderr)
            return self

        def run(self, inputs):
            return {"y": inputs["x"] * 2 + self.info.device_id}
"""


def listed(**more):
    found = json.loads(cli("devices", "--json", **more).stdout)
    return {entry["device"]: entry for entry in found["devices"]}, found["problems"]


def test_every_device_is_listed_with_its_reason_and_remedy(tmp_path):
    plugin(tmp_path / "site", "board", BOARD)
    env = plugin(tmp_path / "site", "broken", "import a_library_that_is_missing")
    devices, problems = listed(env=env)
    assert not problems
    assert [devices[name]["status"] for name in ("cpu", "example", "board:1")] == ["available"] * 3
    assert devices["board"]["precisions"] == ["fp16", "fp32"]
    assert (devices["board:2"]["reason"], devices["board:2"]["remedy"]) == (
        "unplugged",
        "plug it in",
    )
    assert "a_library_that_is_missing" in devices["broken"]["reason"]
    assert "infer-cli serve" in devices["service"]["remedy"]
    assert "onnxruntime-cann" in devices["ascend"]["remedy"]
    assert all(
        d["reason"] and d["remedy"] for d in devices.values() if d["status"] == "unavailable"
    )
    assert "remedy: plug it in" in cli("devices", env=env).stdout


def test_a_plugin_gets_what_it_offers_and_fixed_shapes(tmp_path):
    env = plugin(tmp_path / "site", "board", BOARD)
    save_model("a.onnx", "(float[N] x) => (float[N] y) { y = Add(x, x) }")
    np.savez("in.npz", x=np.float32([1, 2]))
    options = ["--device-option", "a=b=c", "--performance-mode", "low", "--priority", "high"]
    done = cli(
        "run", "a.onnx", "in.npz", "-o", "out.npz", "--device", "board:1,cpu", *options, env=env
    )
    assert np.load("out.npz")["output_0"].tolist() == [3, 5]
    assert done.stderr.splitlines() == [
        "note: --priority has no effect on board",
        "note: running on board:1",
        "(2,) [2] fp16 low None {'a': 'b=c'}",
    ]


def test_a_named_device_never_falls_back_but_a_list_does(tmp_path):
    env = plugin(tmp_path / "site", "board", BOARD)
    save_color("a.png")
    done = cli("classify", "a.png", "--device", "board", env=env, code=2)
    assert "board cannot run 4 of 4 nodes" in done.stderr
    assert "Gemm (logits: no kernel)" in done.stderr
    assert not done.stdout
    done = cli("classify", "a.png", "--device", "board:2,board,example,cpu", env=env)
    assert "running on cpu, because board:2 is unavailable: unplugged; board cannot" in done.stderr
    assert "red" in done.stdout


@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("def status(self): return 'offline'", "it is offline"),
        ("def prepare(self, graph, config, export_to): raise KeyError(7)", "raised KeyError"),
        ("def __init__(self, info): raise SystemExit(7)", "SystemExit"),
    ],
)
def test_a_faulty_driver_is_an_error_or_is_passed_over(tmp_path, fault, complaint):
    source = f"from example_driver import Example\nclass Driver(Example):\n  {fault}"
    command, env = (
        ["classify", PHOTOS / "cat.jpg", "-m", "resnet18"],
        plugin(tmp_path, "bad", source),
    )
    assert complaint in cli(*command, "--device", "bad", env=env, code=2).stderr
    assert "running on cpu" in cli(*command, "--device", "bad,cpu", env=env).stderr


def test_auto_says_which_device_when_it_is_asked_for():
    save_color("a.png")
    assert cli("classify", "a.png", "--device", "auto").stderr == "note: running on cpu\n"
    assert (
        cli("classify", "a.png").stderr == cli("classify", "a.png", "--device", "cpu").stderr == ""
    )


def test_drivers_load_only_when_they_are_named(tmp_path):
    env = plugin(tmp_path / "site", "loud", "raise SystemExit('imported')")
    save_color("a.png")
    cli("classify", "a.png", env=env)
    assert (
        "did you mean 'loud'"
        in cli("classify", "a.png", "--device", "lowd", env=env, code=2).stderr
    )


@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-4), ("fp16", 2e-2)])
def test_the_example_driver_runs_a_resnet(precision, tolerance, cache_folder):
    expected = records(PHOTOS, "-m", "resnet18")
    for _ in ("prepared", "reloaded"):
        got = records(PHOTOS, "-m", "resnet18", "--device", "example", "--precision", precision)
        assert [r["index"] for r in got] == [r["index"] for r in expected]
        assert [r["score"] for r in got] == pytest.approx(
            [r["score"] for r in expected], abs=tolerance
        )
    assert len(list(cache_folder.rglob("program.json"))) == 1


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--device", "cpuu,cpu"], "did you mean 'cpu'"),
        (["--device", "cpu:2"], "there is no cpu:2"),
        (["--device", "ascend"], "ascend is unavailable"),
        (["--device", "ort"], "here there is ort:CPU"),
        (["--device", "ort:tensorrtt"], "did you mean 'tensorrt'"),
        (["--device", "cpu", "--precision", "fp16"], "does not compute in fp16"),
        (["--device", "cpu", "--device-option", "a=1"], "takes no options"),
        (["--device-option", "a=1"], "auto takes no"),
        (["--device-option", "a"], "not KEY=VALUE"),
    ],
)
def test_a_device_that_cannot_be_had_is_an_error(options, complaint):
    model = DATA / "mindir/ms2.10_lenet.mindir"
    assert complaint in cli("classify", PHOTOS, "-m", model, *options, code=2).stderr


def test_errors_have_kinds(tmp_path):
    def kind(call):
        with pytest.raises(ic.DeviceError) as caught:
            call()
        return caught.value.kind

    custom = save_model("c.onnx", "(float[1] x) => (float[1] y) { y = vendor.Magic(x) }")
    graph = ic.load(color_model(tmp_path / "b.onnx"))
    assert kind(lambda: ic.Model.build(ic.load(custom), ic.Context("cpu"))) == "unsupported"
    assert kind(lambda: ic.Model.build(graph, ic.Context("ascend"))) == "unavailable"
    assert (
        kind(lambda: ic.Model.build(graph, ic.Context("cpu", precision="fp16"))) == "invalid_config"
    )
    with ic.Model.build(graph) as model:
        assert kind(lambda: model.predict([np.zeros(3)])) == "invalid_input"
    assert kind(lambda: model.predict([np.zeros((1, 3, 8, 8))])) == "closed"


def fake_install(site, name):
    (info := site / f"{name.replace('-', '_')}-1.24.4.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.24.4\n")
    (info / "RECORD").write_text("onnxruntime/__init__.py,,\n")


def test_a_doubled_or_gutted_install_is_spotted(tmp_path):
    fake_install(site := tmp_path / "site", "onnxruntime-cann")
    assert "lost its files" in listed(env=on_path(site))[1][0]["problem"]
    fake_install(site, "onnxruntime")
    (site / "onnxruntime").mkdir()
    (site / "onnxruntime/__init__.py").write_text("raise ImportError('undefined symbol')")
    devices, (problem,) = listed(env=on_path(site))
    repair = "pip uninstall -y onnxruntime onnxruntime-cann && pip install onnxruntime-cann"
    assert problem["remedy"].startswith(repair)
    assert "undefined symbol" in devices["cpu"]["reason"]
    assert repair in cli("devices", env=on_path(site)).stdout
    save_color("a.png")
    assert "infer-cli devices" in cli("classify", "a.png", env=on_path(site), code=2).stderr


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_padding_before_pooling_stays_zeros(pool):
    """onnxruntime 1.24 would fold it into the pooling, whose own padding is not zeros."""
    text = f"""(float[1,1,2,2] x) => (float[1,1,2,2] y) {{
        padded = Pad(x, pads)  y = {pool}<kernel_shape=[2,2]>(padded) }}"""
    save_model("m.onnx", text, pads=np.array([0, 0, 0, 0, 0, 0, 1, 1]))
    (y,) = ic.Model.build(ic.load("m.onnx")).predict([np.full((1, 1, 2, 2), -4.0)])
    assert y.ravel().tolist() == ([-4, 0, 0, 0] if pool == "MaxPool" else [-4, -2, -2, -1])


def test_the_drivers_interface_imports_no_runtime():
    script = "import sys, infer_cli.driver; print({'onnx', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
