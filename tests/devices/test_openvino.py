"""The openvino device. tests/conformance runs the suite on it, in each precision."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from common import (
    DATA,
    assert_matches,
    cli,
    either_set,
    inputs_of,
    on_path,
    records,
    save_color,
    save_model,
)
from model_checks import KEY

import infer_cli as ic
from infer_cli.devices import registry
from infer_cli.devices.interface import Config
from infer_cli.devices.tiny_graphs import add_graph, bias_graph, parse_model, to_graph

library = pytest.importorskip("infer_cli.devices.openvino.library")
pytestmark = pytest.mark.usefixtures("color_default")


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def build(graph, device="openvino", **settings):
    graph = to_graph(parse_model(graph)) if isinstance(graph, str) else graph
    return ic.Model.build(graph, ic.Context(device, **settings))


def failure(action, *arguments):
    with pytest.raises(ic.DeviceError) as caught:
        action(*arguments)
    assert ".cpp" not in str(caught.value)
    assert "\n" not in str(caught.value)
    return caught.value


def large_model(path, batch="N"):
    """Save a model that is large enough to be cached. Return its path and its weights."""
    text = f"(float[{batch},600] x) => (float[{batch},600] y) {{ y = MatMul(x, w) }}"
    return save_model(path, text, w=(weights := random(600, 600))), weights


def check_product(model, weights, rows=1):
    x = random(rows, len(weights))
    np.testing.assert_allclose(model.predict([x])[0], np.float64(x) @ weights, 0, 2e-4)


@pytest.fixture
def compilations(monkeypatch):
    """The input shape of each model that OpenVINO compiles."""
    shapes, compile_model = [], library.openvino.Core.compile_model

    def counting(core, model, *arguments):
        shapes.append(str(model.input(0).partial_shape))
        return compile_model(core, model, *arguments)

    monkeypatch.setattr(library.openvino.Core, "compile_model", counting)
    return shapes


@pytest.mark.parametrize("name", ["openvino", "OpenVINO:cpu", "openvino:CPU:0"])
def test_it_classifies_in_fp32_by_default(name):
    save_color("a.png")
    assert records("a.png", "--device", name)[0]["label"] == "red"
    assert build(add_graph(), name).precision == "fp32"


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("openvino:tpu", "unknown device"),
        ("openvino:GPU:99", "is unavailable"),
        ("openvino:1", "numbers start at 0"),
        ("openvino --device-option NUM_STREAM=1", "did you mean 'num_streams'"),
        ("openvino --device-option NUM_STREAMS=many", "does not take NUM_STREAMS=many"),
        ("openvino --device-option INFERENCE_PRECISION_HINT=bf16", "use --precision"),
        ("openvino --device-option CACHE_DIR=here", "INFER_CLI_CACHE"),
        ("cpu --precision bf16", "--device openvino"),
    ],
)
def test_a_bad_setting_is_explained(arguments, words):
    save_color("a.png")
    said = cli("classify", "a.png", "--device", *arguments.split(), code=2).stderr
    assert words in said
    assert ".cpp" not in said


def test_without_openvino_the_remedy_is_its_extra(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['openvino'] = None")
    listed = json.loads(cli("devices", "--json", env=on_path(tmp_path)).stdout)["devices"]
    (entry,) = (entry for entry in listed if entry["device"].startswith("openvino"))
    assert (entry["reason"], "[openvino]" in entry["remedy"]) == ("OpenVINO is not installed", True)


def test_an_old_openvino_is_unavailable(monkeypatch):
    monkeypatch.setattr("infer_cli.devices.openvino.targets.VERSION", "2026.0.0-20965")
    assert "2026.0.0 is too old" in str(failure(build, add_graph()))


def test_bf16_is_refused_where_the_processor_only_converts_it(monkeypatch):
    answers = {
        "OPTIMIZATION_CAPABILITIES": ["BF16", "FP32"],
        "INFERENCE_PRECISION_HINT": library.openvino.Type.f32,
    }
    real = library.openvino.Core.get_property

    def get_property(core, name, key):
        return answers[key] if key in answers else real(core, name, key)

    monkeypatch.setattr(library.openvino.Core, "get_property", get_property)
    assert "not compute in bf16" in str(failure(lambda: build(add_graph(), precision="bf16")))


def test_bf16_is_really_used(tmp_path):
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the processor has no bfloat16")
    (path, weights), x = large_model(tmp_path / "m.onnx"), random(1, 600)
    (y,) = build(ic.load(path), precision="bf16").predict([x])
    assert 0.01 < np.abs(y - x @ weights).max() < 1
    check_product(build(ic.load(path)), weights)  # The cache keeps the precisions apart.


class WithAccelerators:
    """A core that claims two GPUs and an NPU, records what they are given, and uses the CPU."""

    available_devices = ("CPU", "GPU.0", "GPU.1", "NPU")
    SUPPORTED = {  # noqa: RUF012
        "GPU": ["INFERENCE_PRECISION_HINT", "MODEL_PRIORITY", "GPU_QUEUE_THROTTLE"],
        "NPU": ["MODEL_PRIORITY", "NPU_TURBO", "WORKLOAD_TYPE"],
    }

    def __init__(self, real):
        self.real, self.given = real, None

    def get_property(self, name, key):
        if name == "CPU":
            return self.real.get_property(name, key)
        return {
            "AVAILABLE_DEVICES": ["0", "1"] if name == "GPU" else ["3720"],
            "SUPPORTED_PROPERTIES": dict.fromkeys(self.SUPPORTED[name[:3]], "RW"),
            "FULL_DEVICE_NAME": f"the {name}",
            "OPTIMIZATION_CAPABILITIES": ["FP32", "FP16", "INT8"],
            "INFERENCE_PRECISION_HINT": library.openvino.Type.f16,
        }[key]

    def compile_model(self, model, name, properties):
        self.given = name, properties
        return self.real.compile_model(model, "CPU")


def test_gpus_and_npus_are_listed_and_get_their_properties(monkeypatch):
    core = WithAccelerators(library.core())
    for module in ("device", "targets"):
        monkeypatch.setattr(f"infer_cli.devices.openvino.{module}.core", lambda: core)
    listed = json.loads(cli("devices", "--json").stdout)["devices"]
    assert {
        e["device"]: (e["type"], e["precisions"]) for e in listed if "vino:" in e["device"]
    } == {
        "openvino:GPU": ("gpu", ["fp32", "fp16"]),
        "openvino:GPU:1": ("gpu", ["fp32", "fp16"]),
        "openvino:NPU": ("accelerator", ["fp16"]),
    }
    build(add_graph(), "openvino:gpu:1", priority="high", performance_mode="low")
    hints = {"MODEL_PRIORITY": "HIGH", "GPU_QUEUE_THROTTLE": "LOW"}
    assert core.given == ("GPU.1", {"INFERENCE_PRECISION_HINT": "f32", **hints})
    assert build(add_graph(), "openvino:npu", performance_mode="extreme").precision == "fp16"
    assert core.given == ("NPU", {"NPU_TURBO": "YES"})


@pytest.mark.parametrize("stored", [np.int8, np.float16])
def test_fp32_stays_fp32_beside_compressed_weights(stored):
    weights = (random(256, 64) * 30).clip(-127, 127).astype(stored)
    nodes = "wide = Cast<to=1>(w)  scaled = Mul(wide, scale)  y = MatMul(x, scaled)"
    text, scale = f"(float[4,256] x) => (float[4,64] y) {{ {nodes} }}", random(1, 64) / 30
    model, x = build(to_graph(parse_model(text, w=weights, scale=scale))), random(4, 256)
    np.testing.assert_allclose(model.predict([x])[0], x @ (np.float64(weights) * scale), 0, 1e-4)


@pytest.mark.parametrize("size", ["2", "N"])
def test_unused_inputs_and_repeated_or_constant_outputs(size):
    outputs = ", ".join(f"float[{size}] {name}" for name in "zyyb") + ", float[2] w"
    inputs = ", ".join(f"float[{size}] {name}" for name in ("unused", "b", "a"))
    text = f"({inputs}) => ({outputs}) {{ y = Sub(a, b)  z = Identity(y) }}"
    unused, b, a, w = random(4, 2)
    got = build(to_graph(parse_model(text, w=w))).predict([unused, b, a])
    np.testing.assert_array_equal(got, [a - b, a - b, a - b, b, w])
    assert not any(np.shares_memory(output, b) for output in got)


def test_other_types_scalars_and_sizes_that_depend_on_the_data():
    model = build("""(bool[3] mask, int64 n, float16[3] h) => (int64[1,K] at, int64 m, float16[3] g,
        bool[3] rest) { at = NonZero(mask)  m = Neg(n)  g = Abs(h)  rest = Not(mask) }""")
    for mask in map(np.bool_, ([1, 0, 1], [0, 0, 0], [1, 1, 1])):
        got = model.predict([mask, np.int64(7), h := np.float16([-1.5, 0, 2])])
        for output, expected in zip(got, [np.array(mask.nonzero()), np.array(-7), abs(h), ~mask]):
            np.testing.assert_array_equal(output, expected, strict=True)
    assert "32-bit" in str(failure(model.predict, [mask, np.int64(2**40), h]))


def test_a_failed_run_gives_a_short_reason():
    model = build("(float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    for kind in ("invalid_input", "failed"):  # While compiling for its shapes, then while running.
        error = failure(model.predict, [random(2), random(3)])
        assert (error.kind, len(str(error)) < 200) == (kind, True)
        for x in map(random, range(1, 7)):
            np.testing.assert_array_equal(model.predict([x, x])[0], 2 * x)


POOL = "kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"
REFUSED = {
    "Det": ("float[N,3]", "y = Det(x)"),
    "ZipMap": ("seq(map(int64,float))", "y = ai.onnx.ml.ZipMap<classlabels_int64s=[1]>(x)"),
    "SequenceConstruct": ("seq(float[])", "y = SequenceConstruct(x)"),
    "Cast": ("string[]", "y = Cast<to=8>(x)"),
    "MaxPool": ("float[]", f"y = MaxPool<{POOL}>(x)"),
    "AveragePool": ("float[]", f"y = AveragePool<{POOL}, count_include_pad=1>(x)"),
    "Resize": ("float[]", 'y = Resize<mode="linear", antialias=1>(x, , , sizes)'),
    "DFT": ("float[]", "y = DFT<onesided=1>(x)"),
    "Pad": ("float[]", "y = Pad(x, pads)"),
    "QLinearConv": ("uint8[]", "q = QuantizeLinear(x, s, z)  y = QLinearConv(q,s,z,w,each,z,s,z)"),
    "QLinearAdd": (
        "uint8[]",
        "q = QuantizeLinear(x,s) y = com.microsoft.QLinearAdd(q,s,z,q,s,z,s)",
    ),
    "GridSample": ("float[]", "flat = Flatten(x)  y = GridSample(flat, flat)"),
}


@pytest.mark.parametrize("operator", REFUSED)
def test_a_node_that_it_lacks_or_gets_wrong_is_named(operator):
    output, nodes = REFUSED[operator]
    constants = {"sizes": np.array([1, 3, 4, 4]), "pads": np.array([0, 0, 0, -8, 0, 0, 0, 2])}
    constants |= {"s": np.float32(1), "z": np.uint8(0), "each": np.float32([1, 2, 3])}
    constants["w"] = np.ones((3, 3, 1, 1), np.uint8)
    model = parse_model(f"(float[N,3,7,7] x) => ({output} y) {{ {nodes} }}", **constants)
    model.graph.node[-1].name = "culprit"
    model.opset_import.add(domain="com.microsoft", version=1)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    error = failure(build, to_graph(model))
    assert (error.kind, f"{operator} (culprit: " in str(error)) == ("unsupported", True)


@pytest.mark.parametrize("nodes", ["y = Det(x)", "few = Squeeze(x)  y = Det(few)"])
def test_a_list_falls_back(nodes, tmp_path):
    path = save_model(tmp_path / "m.onnx", f"(float[N,2,2] x) => (float[] y) {{ {nodes} }}")
    for _ in ("cold", "from the cache"):
        model = build(ic.load(path), "openvino,cpu")
        assert (model.device, model.predict([[[[2.0, 0], [0, 3]]]])[0]) == ("cpu", 6)


def test_a_graph_that_cannot_be_compiled_is_refused_before_it_first_runs():
    nodes = "kept = Compress(axes, keep)  y = Squeeze(x, kept)"
    text = f"(float[N,1,1] x, bool[2] keep) => (float[] y) {{ {nodes} }}"
    assert failure(build, to_graph(parse_model(text, axes=np.array([1, 2])))).kind == "unsupported"


def test_many_shapes_share_one_compiled_model(tmp_path, cache_folder, compilations):
    path, weights = large_model(tmp_path / "m.onnx")
    for _ in ("cold", "from the cache"):
        model = build(ic.load(path))
        for rows in (*range(1, 12), 2):
            check_product(model, weights, rows)
        assert compilations == ["[1,600]", "[2,600]", "[3,600]", "[4,600]", "[?,600]"]


def test_many_shapes_of_a_graph_that_compiles_only_for_fixed_ones():
    model = build("(float[N,M,1] x) => (float[] y) { few = Squeeze(x)  y = Neg(few) }")
    for x in (random(rows, 2, 1) for rows in range(1, 8)):
        np.testing.assert_array_equal(model.predict([x])[0], -x.squeeze(), strict=True)


@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_warm_run_neither_reads_nor_compiles_the_onnx(batch, tmp_path, cache_folder):
    path, weights = large_model(tmp_path / "m.onnx", batch)
    check_product(build(ic.load(path)), weights)
    script = f"""
import sys, infer_cli as ic
from infer_cli.devices.openvino.library import openvino
openvino.Core.read_model = openvino.Core.compile_model = None
model = ic.Model.build(ic.load({str(path)!r}), ic.Context("openvino", threads=1))
print(model.predict([[[1.0] + [0] * 599]])[0][0, 0], *{{"onnx", "onnxruntime"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"{weights[0, 0]!s}\n", done.stderr


@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_damaged_entry_is_a_miss_in_a_cache_of_any_name(batch, here, monkeypatch, compilations):
    folder = here / os.fsdecode(b"caf\xe9")
    monkeypatch.setenv("INFER_CLI_CACHE", str(folder))
    path, weights = large_model(folder / "m.onnx", batch)
    for _ in ("cold", "from the cache"):
        check_product(build(ic.load(path)), weights)
    assert len(compilations) == 1
    (blob,) = folder.rglob("*.blob")
    blob.write_bytes(bytes(blob.stat().st_size))
    check_product(build(ic.load(path)), weights)
    assert len(compilations) == 2


def test_an_imported_model_takes_this_runs_threads_and_options(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two processors")
    graph, config = bias_graph(random(8, 8)), Config(threads=1, streams=1)
    registry.open_device(ic.DeviceInfo("openvino")).prepare(graph, config, tmp_path)
    for threads, streams, options in ((2, 2, {}), (2, 1, {}), (2, 2, {"num_streams": 1})):
        device = registry.open_device(ic.DeviceInfo("openvino", options=options))
        model = device.reload(tmp_path, graph, replace(config, threads=threads, streams=streams))
        got = map(model._compiled.get_property, ["INFERENCE_NUM_THREADS", "NUM_STREAMS"])
        assert [*got] == [threads, options.get("num_streams", streams)]


def test_external_weights_may_be_saved_over_while_it_runs():
    x, bias = random(2, 64, 64)
    onnx.save(bias_graph(bias).to_onnx(), "model", save_as_external_data=True, location="weights")
    model = build(ic.load("./model"))
    Path("weights").write_bytes(bytes(bias.nbytes))
    np.testing.assert_array_equal(model.predict([x])[0], x + bias)


def test_a_model_in_memory_never_reaches_the_disk(tmp_path, cache_folder):
    path, weights = large_model(tmp_path / "m.onnx")
    check_product(build(to_graph(onnx.load(path))), weights)
    assert not cache_folder.exists()


def test_memory_is_flat_as_threads_come_and_go_and_is_freed_on_closing():
    def megabytes():
        return psutil.Process().memory_info().rss >> 20

    x = np.ones(10 << 20, np.float32)  # 40 MiB, which the allocator gives straight back.
    model = build(add_graph(str(x.size)))
    model.predict([x, x])
    before = megabytes()
    for _ in range(10):
        (thread := threading.Thread(target=model.predict, args=[[x, x]])).start()
        thread.join()
    assert (running := megabytes()) < before + 30
    executable = model.executable  # So that only closing can free it.
    model.close()
    assert megabytes() < running - 30
    assert failure(executable.run, {"a": x, "b": x}).kind == "closed"


def test_bench_profiles_it():
    model = DATA / "mindir/ms2.10_lenet.mindir"
    assert (
        "Convolution"
        in cli(
            "bench", "-m", model, "--device", "openvino", "--profile", "--seconds", "0.05"
        ).stdout
    )


def test_mindir_exports(subtests):
    folder, refused = either_set("selection", "mindir"), set()
    for entry in json.loads((folder / "index.json").read_text()):
        if tolerance := entry.get("tolerance_relative_to_largest_output"):
            path = folder / entry["file"]
            with subtests.test(path.name):
                model = build(ic.load(path, key=KEY), "openvino,cpu")
                expected = np.load(path.with_suffix(".npz"))
                assert_matches(model.predict(inputs_of(expected)), expected, tolerance)
                if model.device != "openvino":
                    refused.add(path.stem.partition("_")[2])
    assert refused <= {"fft"}
