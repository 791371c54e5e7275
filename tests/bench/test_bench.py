import json

import pytest
from common import cli, save_color

import infer_cli as ic
from infer_cli.bench.measure import Benchmark
from infer_cli.sources.file import FileSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("color_default")
QUICK = ("--seconds", "0.05")


def test_every_combination_is_measured():
    save_color("a.png")
    options = ["--threads", "1,2", "--batch-size", "1", "--batch-size", "4", "--profile", "--json"]
    found = json.loads(cli("bench", "a.png", *options, *QUICK).stdout)
    assert (found["images"], found["made_up"]) == (1, False)
    assert [(r["threads"], r["batch_size"]) for r in found["runs"]] == [
        (1, 1),
        (1, 4),
        (2, 1),
        (2, 4),
    ]
    for run in found["runs"]:
        assert list(run["stages_ms"]) == [
            "read",
            "decode",
            "resize",
            "normalize",
            "model",
            "record",
        ]
        assert 0 < run["latency_ms"]["p50"] <= run["latency_ms"]["p90"] <= run["latency_ms"]["p99"]
        calls = {entry["operator"]: entry["calls"] for entry in run["operators"]}
        assert calls["Gemm"] == calls["GlobalAveragePool"] == 1
        assert sum(entry["share"] for entry in run["operators"]) == pytest.approx(1)


def test_time_is_put_down_to_the_stage_that_took_it(tmp_path, monkeypatch):
    """On a clock that moves only inside the model, by 20 ms a call."""
    now, predict = [0.0], ic.Model.predict

    def slow(model, inputs):
        now[0] += 0.02
        return predict(model, inputs)

    monkeypatch.setattr(ic.Model, "predict", slow)
    monkeypatch.setattr("infer_cli.bench.measure.clock", lambda: now[0])
    spec = resolve(ModelOptions(tmp_path / "m.onnx"))
    benchmark = Benchmark(spec, [FileSource(str(save_color("a.png")))], seconds=6)
    found = benchmark.measure(ic.Context("cpu", threads=1), 4, profile=False)
    assert found["model_rate"] == pytest.approx(200)
    assert found["file_rate"] == pytest.approx(200, rel=0.1)
    assert found["latency_ms"]["p99"] == found["model_latency_ms"]["p50"] == pytest.approx(20)
    assert {k: v for k, v in found["stages_ms"].items() if v} == {"model": pytest.approx(5)}


def test_without_paths_it_makes_up_images():
    text = cli("bench", *QUICK).stdout
    assert all(
        words in text for words in ("made-up", "model only", "file to label", "p99", "decode")
    )
    assert "Operators" not in text


def test_failures_leave_the_other_figures(here):
    save_color("a.png")
    (here / "bad.png").write_text("no picture")
    assert "bad.png" in cli("bench", ".", *QUICK, code=1).stderr
    assert "none of the images" in cli("bench", "bad.png", *QUICK, code=2).stderr
    done = cli("bench", "a.png", "--device", "cpu", "--device", "ascend", "--json", *QUICK, code=2)
    first, second = json.loads(done.stdout)["runs"]
    assert first["file_rate"] > 0
    assert "ascend" in second["error"]
    assert "not a number" in cli("bench", "--threads", "0", code=2).stderr
