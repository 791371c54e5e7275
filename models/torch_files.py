"""Telling the kinds of file that PyTorch writes apart, without unpickling any."""

import re
from pathlib import Path

from infer_cli.errors import ModelError

PICKLE_SUFFIXES = (".pth", ".pt", ".pth.tar", ".ckpt")
HUB_PICKLES = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")  # As transformers and timm name them.

_ZIP = re.compile(rb"PK\x03\x04")
_ZIPPED_PICKLE = re.compile(rb"PK\x03\x04.{26}[^/]*/data\.pkl", re.DOTALL)
# Before release 1.6, torch.save wrote several pickles in a row. The first is a magic number.
_PLAIN_PICKLES = re.compile(rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)
_EXPORTED_PROGRAM = {"archive_format", "serialized_exported_program.json"}


def is_pickled(path: Path) -> bool:
    """Whether `torch.save` wrote a file. TorchScript and .pt2 files are refused, as programs."""
    with open(path, "rb") as file:
        head = file.read(512)
    if not _ZIP.match(head):
        return bool(_PLAIN_PICKLES.match(head))
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch puts every member in one folder.
            members = {name.split("/", 1)[-1] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        if not _ZIPPED_PICKLE.match(head):
            return False
        hint = "copy or download it again"
        raise ModelError(f"{path} is cut off or damaged", hint=hint) from None
    if {"data.pkl", "constants.pkl"} <= members:
        raise _program(path, "TorchScript", f"torch.jit.load({str(path)!r}, 'cpu')")
    if members & _EXPORTED_PROGRAM:
        module = f"torch.export.load({str(path)!r}).module()"
        raise _program(path, "a torch.export program", f"torch.jit.trace({module}, x)")
    return "data.pkl" in members


def _program(path: Path, kind: str, network: str) -> ModelError:
    code = f"x = torch.zeros(1, 3, 224, 224); torch.onnx.export({network}, (x,), 'model.onnx', "
    hint = f"if you trust it, export it in Python, with x of its input's shape: `{code}"
    hint += "dynamo=False)`; then use -m model.onnx"
    return ModelError(f"{path} is {kind}, and code that comes with a model is never run", hint=hint)
