"""The table of model file formats, and how a file's format is recognised."""

import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph
from infer_cli.formats.unsupported import refuse_unsupported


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
    refuse_unsupported(path, head)
    if head.startswith(b"\x08"):  # ONNX has no signature, but usually starts with `ir_version`.
        return ONNX
    return next((format for format in FORMATS if suffix in format.suffixes), ONNX)


def load_file(name: str, path: Path, key: bytes | None) -> Graph:
    """Load a model file of any format. Only that format's module is imported."""
    graph: Graph = import_module(f"{__package__}.{detect(path).module}").load(name, path, key)
    return graph
