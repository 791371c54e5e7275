"""A folder as an input: the image files under it, found lazily and in bytewise order."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from infer_cli.errors import ImageError
from infer_cli.sources.file import STDIN, FileSource
from infer_cli.sources.names import is_hidden
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import FailedSource, Source

Identity = tuple[int, int]  # A folder's device and inode numbers.


class _OpenFolder(NamedTuple):
    path: str  # It ends in a separator.
    inner: str  # The way to it from the root of the walk.
    identity: Identity | None
    names: Iterator[str]  # The entries that are still to come.


def claims(name: str) -> bool:
    return name != STDIN and os.path.isdir(name)


def find(name: str, key: str, selection: Selection) -> Iterator[Source]:
    """Walk a folder. Symlinks are followed, except to a folder that the walk is already inside."""
    prefix = f"{key}/" if key else ""
    stack: list[_OpenFolder] = []

    def enter(path: str, inner: str) -> Iterator[Source]:
        identity = identity_of(path)
        if identity and identity[1] and any(identity == folder.identity for folder in stack):
            return
        try:
            names = map(os.fsdecode, _entries(path, selection))
            stack.append(_OpenFolder(os.path.join(path, ""), inner, identity, names))
        except OSError as error:
            problem = ImageError(f"cannot read the folder: {error.strerror}", "unreadable")
            yield FailedSource(FileSource(path, prefix + inner or "/"), problem)

    yield from enter(name, "")
    while stack:
        folder = stack[-1]
        if not (entry := next(folder.names, "")):
            stack.pop()
            continue
        path, inner = folder.path + entry.rstrip("/"), folder.inner + entry
        if entry.endswith("/"):
            if selection.takes_folder(inner, path):
                yield from enter(path, inner)
        elif selection.takes_file(inner, prefix + inner, path):
            yield FileSource(path, prefix + inner, is_regular=True)
        else:
            selection.pass_over(path)


def subfolders(root: str, selection: Selection) -> list[str]:
    """List the names of the folders directly in `root` that a walk would take images from."""
    inner = [os.fsdecode(name) for name in _entries(root, Selection()) if name.endswith(b"/")]
    return [name[:-1] for name in inner if selection.takes_file(name)]


def identity_of(folder: str) -> Identity | None:
    try:
        status = os.stat(folder)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _entries(folder: str, selection: Selection) -> list[bytes]:
    """List the images and subfolders. A slash after each folder makes whole paths sort bytewise."""
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                selection.pass_over(entry.path, "hidden")
            elif _is_folder(entry):
                names.append(os.fsencode(entry.name) + b"/")
            elif kind := selection.objection(entry.name):
                selection.pass_over(entry.path, kind)
            elif _is_file(entry):
                names.append(os.fsencode(entry.name))
            else:
                selection.pass_over(entry.path, "pipe or device")
    names.sort()
    return names


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Accept a regular file, or a broken link, which gets a record. A pipe would block the run."""
    try:
        return entry.is_file() or not os.path.exists(entry.path)
    except OSError:
        return True
