"""The interface for drivers, and the example that is written against it."""

import subprocess
import sys

import pytest
from common import PHOTOS, records

pytestmark = pytest.mark.usefixtures("color_default")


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


def test_the_drivers_interface_imports_no_runtime():
    script = "import sys, infer_cli.driver; print({'onnx', 'onnxruntime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
