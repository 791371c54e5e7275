"""`Folder`: where a model's files lie. Those who read one need not know if it is on this disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MODEL_CONFIG = "config.json"

_LEVELS_SEARCHED = 3  # As far up as from exports/onnx/int8/ to the top of a repository.


class Folder(ABC):
    """A folder on disk, or in a hub repository. A name may be a path relative to the folder."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> "Folder | None":
        """The folder above, or None at the top of a disk or a repository."""

    @abstractmethod
    def child(self, name: str) -> "Folder": ...

    @abstractmethod
    def file_names(self) -> list[str]:
        """List the files that lie directly in the folder, in order."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether there is a file of this name."""

    @abstractmethod
    def fetch(self, names: Sequence[str]) -> list[Path]:
        """Return these files' paths, in one folder on disk. They are downloaded if need be."""

    @abstractmethod
    def address(self, name: str) -> str:
        """Return what `-m` would take for a file in the folder."""

    def content_id(self, weights: Sequence[str]) -> str | None:
        """Return what identifies a checkpoint without reading it, if its files cannot change."""
        return None

    def absolute(self) -> "Folder":
        """Return the folder under a name that does not end in `.` or `..`."""
        return self

    def nearest_with_config(self) -> "Folder | None":
        """Return this folder if it has a config.json, or else the nearest one above that does."""
        folder: Folder | None = self
        for _ in range(1 + _LEVELS_SEARCHED):
            if folder is None or folder.has(MODEL_CONFIG):
                return folder
            folder = folder.parent
        return None

    def sidecar_folders(self) -> list["Folder"]:
        """Return the folders whose files count as lying beside a model in this one."""
        # Hub repositories keep their exports in onnx/, and the configuration above that.
        return [self, self.parent] if self.name == "onnx" and self.parent else [self]


class ModelPlace(NamedTuple):
    """Where a model is: its folder, and its graph file or its files of weights."""

    folder: Folder
    names: Sequence[str]

    @property
    def is_checkpoint(self) -> bool:
        return self.names[0].endswith(".safetensors")


@dataclass(frozen=True)
class LocalFolder(Folder):
    path: Path

    @property
    def name(self) -> str:
        return self.absolute().path.name

    @property
    def parent(self) -> "LocalFolder | None":
        path = self.absolute().path
        return LocalFolder(path.parent) if path.name else None

    def child(self, name: str) -> "LocalFolder":
        return LocalFolder(self.path / name)

    def file_names(self) -> list[str]:
        with suppress(OSError), os.scandir(self.path) as entries:
            return sorted(entry.name for entry in entries if _is_file(entry))
        return []

    def has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)

    def fetch(self, names: Sequence[str]) -> list[Path]:
        return [self.path / name for name in names]

    def address(self, name: str) -> str:
        return str(self.path / name)

    def absolute(self) -> "LocalFolder":
        has_name = self.path.name not in ("", "..")
        return self if has_name else LocalFolder(Path(os.path.realpath(self.path)))


def _is_file(entry: os.DirEntry[str]) -> bool:
    # A symlink may lead into a loop, or to where we may not look.
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
