"""Downloading from the hub, and working without it."""

import subprocess
import sys

import pytest
from common import PHOTOS, cli, on_terminal, records

import infer_cli as ic


@pytest.mark.parametrize("model", ["resnet18", "hf:microsoft/resnet-50"])
def test_a_cached_model_needs_no_network_and_no_converter(model):
    first = [result.index for result in ic.classify(PHOTOS, model)]
    script = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
import infer_cli
print([result.index for result in infer_cli.classify({str(PHOTOS)!r}, {model!r})])
print({{"onnx", "google.protobuf", "huggingface_hub", "yaml"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{first}\nset()\n"


def test_offline_with_nothing_downloaded(tmp_path, cache_folder):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    for model in ("resnet18", "hf:timm/resnet18.a1_in1k"):
        message = cli("classify", PHOTOS, "-m", model, env=offline, code=2).stderr
        assert "cannot download timm/resnet18.a1_in1k" in message


def test_a_home_that_cannot_be_written_still_downloads_and_runs(tmp_path):
    (tmp_path / "home").touch()  # Not even root can make folders under a file.
    (tmp_path / "temp").mkdir()
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "HF_HOME"], str(tmp_path / "home"))
    env["TMPDIR"] = str(tmp_path / "temp")
    assert "model.safetensors: 100%|" in on_terminal("inspect", "resnet18", env=env)
    assert records(PHOTOS / "espresso.jpg", "-m", "resnet18", env=env)[0]["index"] == 967
    assert list((tmp_path / "temp").glob("infer-cli-*/hub/*/snapshots/*/model.safetensors"))
