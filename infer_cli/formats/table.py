"""Recognising a model file: the formats that load, and the kinds of file that are refused."""

import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph


class FileFormat(NamedTuple):
    """One kind of model file that can be loaded."""

    name: str  # As in `Graph.format`.
    title: str  # As `inspect` shows it.
    suffixes: tuple[str, ...]
    module: str  # The module of this package that has the format's `load(name, path, key)`.
    signature: bytes | None = None  # A regular expression for the first bytes of a file.
    lookalikes: tuple[str, ...] = ()  # The suffixes of other files that have this signature.


_MINDIR, _ENCRYPTED = rb"\n.[0-9.]+\x12\tMindSpore", rb"[\xd8-\xda]\x5e\x3a\x7f"
FORMATS = (
    ONNX := FileFormat("onnx", "ONNX", (".onnx",), "onnx_loader"),
    FileFormat("mindir", "MindIR", (".mindir",), "mindir.loader", _MINDIR),
    FileFormat("mindir", "MindIR", (), "mindir.encrypted", _ENCRYPTED, lookalikes=(".ckpt",)),
)
SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes)
TITLES = {format.name: format.title for format in FORMATS}


class _Refused(NamedTuple):
    """A kind of file that is often given as a model but cannot be run."""

    hint: str
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()


_EXPORT_MINDIR = 'mindspore.export(net, example, file_name="model", file_format="MINDIR")'
_REFUSED = {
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


def detect(path: Path) -> FileFormat:
    """Return a file's format by its signature, or else by its suffix. The default is ONNX."""
    with open(path, "rb") as file:
        head, suffix = file.read(64), path.suffix.lower()
    if not head:
        raise ModelError(f"{path} is empty", hint="download or export it again")
    for format in FORMATS:
        has_signature = format.signature and re.match(format.signature, head, re.DOTALL)
        if has_signature and suffix not in format.lookalikes:
            return format
    signatures = {name: kind.signature for name, kind in _REFUSED.items() if kind.signature}
    refused = [name for name, pattern in signatures.items() if re.match(pattern, head, re.DOTALL)]
    refused += [name for name, kind in _REFUSED.items() if suffix in kind.suffixes]
    if refused:
        raise ModelError(f"{path} is {refused[0]}", hint=_REFUSED[refused[0]].hint)
    if head.startswith(b"\x08"):  # ONNX has no signature, but usually starts with `ir_version`.
        return ONNX
    return next((format for format in FORMATS if suffix in format.suffixes), ONNX)


def load_file(name: str, path: Path, key: bytes | None) -> Graph:
    """Load a model file of any format. Only that format's module is imported."""
    graph: Graph = import_module(f"{__package__}.{detect(path).module}").load(name, path, key)
    return graph
