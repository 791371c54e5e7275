"""Finding and reading the weights that a model keeps in other files."""

from collections.abc import Collection
from pathlib import Path, PureWindowsPath

from infer_cli.errors import ModelError

LARGEST_SINGLE_FILE = 2_000_000_000
"""Bytes of weights. This leaves room for the graph under protobuf's limit of 2 GiB."""


class MissingWeights(ModelError):
    """A file of weights is not on disk. `locations` are all of them, from the model's folder."""

    locations: tuple[str, ...] = ()


def weights_files(model: Path, locations: Collection[str]) -> list[Path]:
    """Find the files that a model names, which have to be in or under the model's folder.

    A name is checked, not where it leads: in the hub's cache every file is a symlink.
    """
    names = tuple(_relative_name(model, location) for location in locations)
    for name in names:
        if not (path := model.parent / name).is_file():
            message = f"{model} keeps its weights in {path}, which is missing"
            hint = f"copy {name.partition('/')[0]} along with the model, and keep its name"
            error = MissingWeights(message, hint=hint)
            error.locations = names
            raise error
    return [model.parent / name for name in names]


def weights_file(model: Path, location: str) -> Path:
    return weights_files(model, [location])[0]


def _relative_name(model: Path, location: str) -> str:
    relative = PureWindowsPath(location)  # This flavour splits at either kind of slash.
    if not relative.parts or relative.anchor or ".." in relative.parts or "\0" in location:
        message = f"{model} wants weights from {location!r}, which is outside its folder"
        raise ModelError(message, hint="export it again with the weights beside it")
    return relative.as_posix()


def check_length(path: Path, needed: int) -> None:
    if (size := path.stat().st_size) < needed:
        message = f"{path} is cut off: it has {size:,} bytes, and the model needs {needed:,}"
        raise ModelError(message, hint="copy or download it again")


def read_span(path: Path, offset: int, length: int) -> bytes:
    """Read part of a weights file, after checking that the file is long enough."""
    check_length(path, offset + length)
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)
