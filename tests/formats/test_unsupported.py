"""A file that is not a usable model is refused with what to do instead."""

import pytest
from model_checks import MINDIR, refusal

LENET = (MINDIR / "ms2.10_lenet.mindir").read_bytes()


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("a.bin", b"\x20\0\0\0MSL2" + bytes(40), ["MindSpore Lite", "converted from"]),
        ("a.ms", b"\x14\0\0\0" + bytes(40), ["MindSpore Lite"]),
        ("a.ckpt", b"\n\x10\n\x06weight", ["checkpoint", "mindspore.export"]),
        ("a.om", b"IMOD" + bytes(40), ["Ascend offline", "compiled from"]),
        ("a.mindir", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"<!DOCTYPE html>", ["HTML page"]),
        ("a.onnx", b"", ["is empty"]),
        ("a.onnx", b"plain words", ["not an ONNX or MindIR model"]),
        ("a.pt", b"PK\x03\x04", ["torch.onnx.export"]),
        ("a.mindir", LENET[: len(LENET) // 2], ["cut off"]),
        ("a.mindir", LENET[:5], ["cut off"]),
        ("a.safetensors", bytes(16), ["config.json"]),
    ],
)
def test_other_files_say_what_to_do_instead(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert [word for word in words if word not in message] == []
