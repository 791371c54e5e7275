"""What a model file is, from its first bytes, and what to do with one that we cannot run."""

import re
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError

_MINDIR = re.compile(rb"\n.[0-9.]+\x12\tMindSpore", re.DOTALL)
_ENCRYPTED = re.compile(rb"[\xd8-\xda]\x5e\x3a\x7f")
_EXPORT_MINDIR = 'mindspore.export(net, example, file_name="model", file_format="MINDIR")'


class _Other(NamedTuple):
    what: str
    hint: str
    mark: bytes | None = None
    suffixes: tuple[str, ...] = ()


_OTHERS = (
    _Other(
        "a Git LFS pointer, not the model",
        "fetch the real file with git lfs pull",
        rb"version https://git-lfs",
    ),
    _Other(
        "an HTML page, not a model",
        "the download probably failed; fetch the raw file",
        rb"(?i)\s*<(!doctype|html)",
    ),
    _Other(
        "an image, not a model",
        "name the model with -m, and the images after it",
        rb"\xff\xd8\xff|\x89PNG",
    ),
    _Other(
        "a MindSpore Lite model",
        "use the .mindir or .onnx file that it was converted from",
        rb"....MSL[12]",
        (".ms",),
    ),
    _Other(
        "an Ascend offline model, compiled for one chip",
        "use the .mindir or .onnx file that it was compiled from",
        rb"IMOD",
        (".om",),
    ),
    _Other(
        "a checkpoint: weights without the network",
        f"load it into its network, then run {_EXPORT_MINDIR}",
        suffixes=(".ckpt",),
    ),
    _Other("an Ascend AIR graph", f"export the network with {_EXPORT_MINDIR}", suffixes=(".air",)),
    _Other(
        "a TensorFlow or Keras model",
        "convert it to ONNX with tf2onnx",
        rb"....TFL3|\x89HDF",
        (".tflite", ".h5", ".keras"),
    ),
    _Other(
        "a PyTorch file or another archive",
        "unpack it, or export the network with torch.onnx.export",
        rb"PK\x03\x04|\x80\x02",
        (".pt", ".pth"),
    ),
)


def model_format(path: Path) -> str:
    """Return `mindir`, `encrypted` or `onnx`, which has no mark and is known only by parsing."""
    with open(path, "rb") as file:
        head = file.read(64)
    if not head:
        raise ModelError(f"{path} is empty", hint="download or export it again")
    if _MINDIR.match(head):
        return "mindir"
    if _ENCRYPTED.match(head) and path.suffix.lower() != ".ckpt":
        return "encrypted"
    marked = (o for o in _OTHERS if o.mark and re.match(o.mark, head, re.DOTALL))
    named = (o for o in _OTHERS if path.suffix.lower() in o.suffixes)
    if other := next(marked, None) or next(named, None):
        raise ModelError(f"{path} is {other.what}", hint=other.hint)
    starts_like_onnx = head.startswith(b"\x08")
    return "mindir" if path.suffix.lower() == ".mindir" and not starts_like_onnx else "onnx"
