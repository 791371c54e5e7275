"""Refusing, before any work is done, an output that would fail or would destroy something."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from infer_cli.errors import Error, ImageError
from infer_cli.sources.containers import kind as containers
from infer_cli.sources.file import is_same_file
from infer_cli.sources.names import is_picture
from infer_cli.support import files

_MODELS_AND_TENSORS = (
    ".onnx",
    ".mindir",
    ".tflite",
    ".ms",
    ".safetensors",
    ".ckpt",
    ".pt",
    ".pth",
    ".npy",
    ".npz",
)


def check_ending(path: Path, wanted: str) -> None:
    """Refuse a name whose ending is that of an image, or of another kind of model or tensor."""
    ending = path.suffix.lower()
    is_known = ending in _MODELS_AND_TENSORS or is_picture(path.name)
    if is_known and ending != wanted:
        raise Error(f"this command writes {wanted}, not {ending}", hint=f"end the name in {wanted}")


def refuse_to_overwrite(output: Path, inputs: Sequence[str | Path]) -> None:
    files_named = (containers.file_of(str(name)) for name in inputs)
    if output.is_file() and any(is_same_file(name, output) for name in files_named):
        raise Error(f"writing {output} would overwrite an input", hint="choose another name")


def check_destinations(outputs: Sequence[Path], inputs: Sequence[str | Path]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    real = [os.path.realpath(path) for path in outputs if not files.is_special(path)]
    for path in outputs:
        refuse_to_overwrite(path, inputs)
        if path.is_file() and _is_image(path):  # Any image may turn out to be an input.
            raise Error(f"writing {path} would overwrite an image", hint="choose another name")
        if real.count(os.path.realpath(path)) > 1:
            raise Error(f"{path} is named as two different outputs")
        if not os.access(path if path.exists() else path.parent, os.W_OK) or path.parent.is_file():
            reason = "Permission denied" if path.parent.is_dir() else "its folder does not exist"
            raise Error(f"cannot write {path}: {reason}")


def _is_image(path: Path) -> bool:
    from infer_cli.preprocess import sniff

    with suppress(OSError, ImageError), open(path, "rb") as file:
        return bool(sniff.image_format(file.read(sniff.HEAD_BYTES)))
    return is_picture(path.name)
