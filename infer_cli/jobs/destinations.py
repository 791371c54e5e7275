"""Refusing, before any work is done, an output that would fail or would destroy something."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from infer_cli.errors import Error, ImageError
from infer_cli.sources.finder import IMAGE_SUFFIXES
from infer_cli.support import files

_MODELS_AND_TENSORS = (".onnx", ".mindir", ".safetensors", ".ckpt", ".pt", ".pth", ".npy", ".npz")


def check_ending(path: Path, wanted: str) -> None:
    """Any name will do, unless it promises another kind of model or tensor file, or an image."""
    ending = path.suffix.lower()
    if ending != wanted and (
        ending in _MODELS_AND_TENSORS or os.fsencode(ending) in IMAGE_SUFFIXES
    ):
        raise Error(f"this command writes {wanted}, not {ending}", hint=f"end the name in {wanted}")


def check_destinations(outputs: Sequence[Path], inputs: Sequence[str | Path]) -> None:
    real = [os.path.realpath(path) for path in outputs if not files.is_special(path)]
    for path in outputs:
        files.refuse_to_overwrite(path, inputs)
        if path.is_file() and _is_image(path):  # Folders and lists are read lazily, so any image.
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
    return os.fsencode(path.suffix.lower()) in IMAGE_SUFFIXES
