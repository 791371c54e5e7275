"""Files that are often given as a model but cannot be run, and what to do about each."""

import re
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError

_EXPORT_MINDIR = 'mindspore.export(net, example, file_name="model", file_format="MINDIR")'


class _Refused(NamedTuple):
    """What to do about a kind of file, and how to recognise it."""

    hint: str
    signature: bytes | None = None  # A regular expression for the first bytes of a file.
    suffixes: tuple[str, ...] = ()


_KINDS = {
    "a Git LFS pointer, not the model": _Refused(
        "fetch the real file with git lfs pull", rb"version https://git-lfs"
    ),
    "an HTML page, not a model": _Refused(
        "the download probably failed; fetch the raw file", rb"(?i)\s*<(!doctype|html)"
    ),
    "an image, not a model": _Refused(
        "name the model with -m, and the images after it", rb"\xff\xd8\xff|\x89PNG"
    ),
    "a MindSpore Lite model": _Refused(
        "use the .mindir or .onnx file that it was converted from", rb"....MSL[12]", (".ms",)
    ),
    "an Ascend offline model, compiled for one chip": _Refused(
        "use the .mindir or .onnx file that it was compiled from", rb"IMOD", (".om",)
    ),
    "a checkpoint: weights without the network": _Refused(
        f"load it into its network, then run {_EXPORT_MINDIR}", suffixes=(".ckpt",)
    ),
    "an Ascend AIR graph": _Refused(
        f"export the network with {_EXPORT_MINDIR}", suffixes=(".air",)
    ),
    "a TensorFlow or Keras model": _Refused(
        "convert it to ONNX with tf2onnx", rb"....TFL3|\x89HDF", (".tflite", ".h5", ".keras")
    ),
    "a PyTorch file or another archive": _Refused(
        "unpack it, or export the network with torch.onnx.export",
        rb"PK\x03\x04|\x80\x02",
        (".pt", ".pth"),
    ),
}


def refuse_unsupported(path: Path, head: bytes) -> None:
    """Raise a ModelError if the file's first bytes, or else its suffix, are of a kind above."""
    signatures = {name: kind.signature for name, kind in _KINDS.items() if kind.signature}
    names = [name for name, pattern in signatures.items() if re.match(pattern, head, re.DOTALL)]
    names += [name for name, kind in _KINDS.items() if path.suffix.lower() in kind.suffixes]
    if names:
        raise ModelError(f"{path} is {names[0]}", hint=_KINDS[names[0]].hint)
