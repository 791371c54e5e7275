"""The table of the kinds of input that a name can stand for."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Protocol, cast

from infer_cli.errors import ImageError
from infer_cli.sources import file, folder
from infer_cli.sources.file import FileSource
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import BytesSource, FailedSource, Source
from infer_cli.sources.urls import public_name


class Kind(Protocol):
    """The two functions of a module in `KINDS`."""

    def claims(self, name: str) -> bool:
        """Whether an input of this name is of this kind."""

    def find(self, name: str, key: str, selection: Selection) -> Iterable[Source]:
        """List the images that the name stands for, in order. Their keys start with `key`."""


KINDS = (
    "infer_cli.sources.folder",
    "infer_cli.sources.containers.kind",
    "infer_cli.sources.remote.kind",
    "infer_cli.sources.file",  # It takes any name, so it comes last.
)
_MODULES = [cast(Kind, import_module(name)) for name in KINDS]


def kind_of(name: str) -> Kind:
    return next(kind for kind in _MODULES if kind.claims(name))


def source_named(name: str, key: str = "") -> Source:
    """Return the one image of this name. If the name holds several, opening the result fails."""
    first, shown = next(iter(kind_of(name).find(name, key, Selection())), None), public_name(name)
    if first and first.name == shown:
        return first
    if os.path.isdir(name):
        return FileSource(name, key)
    problem = ImageError("it holds several images, or none", "not_an_image")
    return FailedSource(BytesSource(shown, key, data=b""), problem)


def is_local_file(name: str) -> bool:
    """Whether the name is that of a file or a folder of this machine, and not of an archive."""
    return kind_of(name) in (folder, file)
