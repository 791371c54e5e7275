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
    last: bool = False  # Whether a folder's file of this format is taken only if it has no other.


_MINDIR, _ENCRYPTED = rb"\n.[0-9.]+\x12\tMindSpore", rb"[\xd8-\xda]\x5e\x3a\x7f"
FORMATS = (
    ONNX := FileFormat("onnx", "ONNX", (".onnx",), "onnx_loader"),
    FileFormat("mindir", "MindIR", (".mindir",), "mindir.loader", _MINDIR),
    FileFormat("mindir", "MindIR", (), "mindir.encrypted", _ENCRYPTED, lookalikes=(".ckpt",)),
    FileFormat("tflite", "TFLite", (".tflite",), "lite.tflite.loader", rb"....TFL3", last=True),
    FileFormat("mslite", "MindSpore Lite", (".ms",), "lite.ms.loader", rb"....MSL[12]", last=True),
)
SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes)
LAST_SUFFIXES = tuple(suffix for format in FORMATS if format.last for suffix in format.suffixes)
TITLES = {format.name: format.title for format in FORMATS}


class _Refused(NamedTuple):
    """A kind of file that is often given as a model but cannot be run."""

    hint: str
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()  # How the names of such files end.


_EXPORT_MINDIR = 'mindspore.export(net, example, file_name="model", file_format="MINDIR")'
_USE_TF2ONNX = "convert it to ONNX with tf2onnx"
_FIND_ONNX = "export the network that it was made from to ONNX"
_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"  # Of a protobuf field.
_ARCHIVE = rb"PK\x03\x04"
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
    "an Ascend offline model, compiled for one chip": _Refused(
        "use the .mindir or .onnx file that it was compiled from", rb"IMOD", (".om",)
    ),
    "a checkpoint: weights without the network": _Refused(
        f"load it into its network, then run {_EXPORT_MINDIR}", suffixes=(".ckpt",)
    ),
    "an Ascend AIR graph": _Refused(
        f"export the network with {_EXPORT_MINDIR}", suffixes=(".air",)
    ),
    "a TensorFlow or Keras model": _Refused(_USE_TF2ONNX, rb"\x89HDF", (".h5", ".hdf5")),
    "a Keras model": _Refused(
        "export it from Keras in the ONNX format",
        rb"PK\x03\x04.{26}metadata\.json",
        (".keras",),
    ),
    "a TensorFlow SavedModel": _Refused(
        "convert its folder to ONNX with tf2onnx",
        rb"\x08\x01\x12" + _LENGTH + rb"\n",  # In ONNX, the name of a producer would follow.
        ("saved_model.pb", "saved_model.pbtxt"),
    ),
    "a frozen TensorFlow graph": _Refused(
        _USE_TF2ONNX, rb"\n" + _LENGTH + rb"\n.[\w./-]+\x12.(Placeholder|Const)", (".pbtxt",)
    ),
    "a PaddlePaddle model": _Refused(
        "convert it to ONNX with paddle2onnx", suffixes=(".pdmodel", ".pdiparams", ".pdparams")
    ),
    "a Caffe model": _Refused(_FIND_ONNX, suffixes=(".caffemodel", ".prototxt")),
    "a Core ML model": _Refused(_FIND_ONNX, suffixes=(".mlmodel",)),
    "a GGUF model": _Refused(_FIND_ONNX, rb"GGUF", (".gguf",)),
    "an ncnn model": _Refused(_FIND_ONNX, rb"7767517\s"),
    "an OpenVINO model": _Refused(_FIND_ONNX, rb"(<\?xml[^>]*>\s*)?<net\b"),
    "a model in onnxruntime's reduced format": _Refused(_FIND_ONNX, rb"....ORTM", (".ort",)),
    "a model compiled for another runtime": _Refused(
        _FIND_ONNX, suffixes=(".engine", ".trt", ".rknn", ".mnn", ".hef", ".dlc", ".pte")
    ),
    "a safetensors file under another name": _Refused(
        "end its name in .safetensors, and keep its config.json beside it", rb'....\0{4}\{"'
    ),
    "a JSON file, not a model": _Refused("name the model's file or its folder", rb'\s*\{\s*"'),
    "a compressed file": _Refused("unpack it", rb"\x1f\x8b|\xfd7zXZ|BZh\d|7z\xbc\xaf|\(\xb5/\xfd"),
    "a NumPy file: arrays without a network": _Refused(
        "name the model itself", rb"\x93NUMPY|PK\x03\x04.{26}[\w./-]+\.npy"
    ),
    "a pickled Python object, which is unsafe to load": _Refused(
        "export the model in it to ONNX", rb"\x80[\x03-\x05]"
    ),
    "a PyTorch file or another archive": _Refused(
        "unpack it, or export the network with torch.onnx.export",
        _ARCHIVE + rb"|\x80\x02",
        (".pt", ".pth"),
    ),
}


def detect(path: Path) -> FileFormat:
    """Return a file's format by its signature, or else by its suffix. The default is ONNX."""
    with open(path, "rb") as file:
        head, suffix = file.read(256), path.suffix.lower()
    if not head:
        raise ModelError(f"{path} is empty", hint="download or export it again")
    for format in FORMATS:
        has_signature = format.signature and re.match(format.signature, head, re.DOTALL)
        if has_signature and suffix not in format.lookalikes:
            return format
    if re.match(_ARCHIVE, head) and suffix != ".ckpt":  # Several kinds of model are zip files.
        refuse_by_name(path.name, str(path))
    for what, kind in _REFUSED.items():
        if kind.signature and re.match(kind.signature, head, re.DOTALL):
            raise ModelError(f"{path} is {what}", hint=kind.hint)
    refuse_by_name(path.name, str(path))
    if head.startswith(b"\x08"):  # ONNX has no signature, but usually starts with `ir_version`.
        return ONNX
    return next((format for format in FORMATS if suffix in format.suffixes), ONNX)


def refuse_by_name(name: str, shown: str) -> None:
    """Raise an error about `shown`, if a file's name is that of a kind which cannot be run."""
    for what, kind in _REFUSED.items():
        if name.lower().endswith(kind.suffixes):
            raise ModelError(f"{shown} is {what}", hint=kind.hint)


def load_file(name: str, path: Path, key: bytes | None) -> Graph:
    """Load a model file of any format. Only that format's module is imported."""
    graph: Graph = import_module(f"{__package__}.{detect(path).module}").load(name, path, key)
    return graph
