"""Files that are often given as a model but cannot be run, and what to do about each."""

import re
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError

_EXPORT_MINDIR = 'mindspore.export(net, example, file_name="model", file_format="MINDIR")'


class _Refused(NamedTuple):
    """A kind of file. `signature` is a regular expression for its first bytes."""

    description: str
    hint: str
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()


_KINDS = (
    _Refused(
        "a Git LFS pointer, not the model",
        "fetch the real file with git lfs pull",
        rb"version https://git-lfs",
    ),
    _Refused(
        "an HTML page, not a model",
        "the download probably failed; fetch the raw file",
        rb"(?i)\s*<(!doctype|html)",
    ),
    _Refused(
        "an image, not a model",
        "name the model with -m, and the images after it",
        rb"\xff\xd8\xff|\x89PNG",
    ),
    _Refused(
        "a MindSpore Lite model",
        "use the .mindir or .onnx file that it was converted from",
        rb"....MSL[12]",
        (".ms",),
    ),
    _Refused(
        "an Ascend offline model, compiled for one chip",
        "use the .mindir or .onnx file that it was compiled from",
        rb"IMOD",
        (".om",),
    ),
    _Refused(
        "a checkpoint: weights without the network",
        f"load it into its network, then run {_EXPORT_MINDIR}",
        suffixes=(".ckpt",),
    ),
    _Refused(
        "an Ascend AIR graph", f"export the network with {_EXPORT_MINDIR}", suffixes=(".air",)
    ),
    _Refused(
        "a TensorFlow or Keras model",
        "convert it to ONNX with tf2onnx",
        rb"....TFL3|\x89HDF",
        (".tflite", ".h5", ".keras"),
    ),
    _Refused(
        "a PyTorch file or another archive",
        "unpack it, or export the network with torch.onnx.export",
        rb"PK\x03\x04|\x80\x02",
        (".pt", ".pth"),
    ),
)


def refuse_unsupported(path: Path, head: bytes) -> None:
    """Raise a ModelError if the file's first bytes, or else its suffix, are of a kind above."""
    kinds = [k for k in _KINDS if k.signature and re.match(k.signature, head, re.DOTALL)]
    kinds += [k for k in _KINDS if path.suffix.lower() in k.suffixes]
    if kinds:
        raise ModelError(f"{path} is {kinds[0].description}", hint=kinds[0].hint)
