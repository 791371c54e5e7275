"""What `-m` means."""

import onnx
import pytest
from common import PHOTOS, cli, color_model

import infer_cli as ic
from infer_cli.models import hub


def test_an_onnx_file_on_the_hub_with_its_side_files(tmp_path, monkeypatch, cache_folder):
    remote, downloaded = tmp_path / "remote", []
    path = color_model(remote / "onnx/model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    color_model(remote / "onnx/model_int8.onnx")
    (remote / "config.json").write_text('{"id2label": {"0": "red", "1": "green", "2": "blue"}}')
    listing = [p.relative_to(remote).as_posix() for p in remote.rglob("*") if p.is_file()]
    monkeypatch.setattr(hub, "list_files", lambda *_: ("0" * 40, listing))
    monkeypatch.setattr(hub, "download", lambda _, __, names: downloaded.extend(names) or remote)
    for name in ("hf:org/repo", "hf:org/repo/onnx/model.onnx"):
        assert next(ic.classify(PHOTOS / "espresso.jpg", name)).label == "red"
    assert set(downloaded) == {"onnx/model.onnx", "onnx/w", "config.json"}
    with pytest.raises(ic.ModelError, match="there is no hf:org/repo/other"):
        ic.load("hf:org/repo/other.onnx")


@pytest.mark.parametrize(
    "name, hint",
    [
        ("resnet5", "did you mean 'resnet50'"),
        ("timm/resnet34", "write hf:timm/resnet34"),
        ("hf:x", "ORG/REPO"),
    ],
)
def test_a_mistaken_name(name, hint):
    assert hint in cli("inspect", name, code=2).stderr
