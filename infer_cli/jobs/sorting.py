"""Putting each image at DIR/label/relative/path, without overwriting or moving anything."""

import errno
import itertools
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from infer_cli.errors import Error
from infer_cli.runners.runner import SpecInfo
from infer_cli.sources.file import FileSource
from infer_cli.sources.source import Source
from infer_cli.spec.labels.folder_names import UNSURE, folder_names
from infer_cli.spec.results import Result
from infer_cli.support.files import safe_name, shortened

_BAD_NAME = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
_UNFINISHED_COPY = ".infer-cli-*.part"
_COPY_ATTEMPTS = 20


def _safe_path(key: str) -> PurePosixPath:
    """Make a relative path one that any file system takes. It keeps its extension."""
    path = PurePosixPath(key)
    name = safe_name(path.stem) + shortened(safe_name(path.suffix), 10)
    return PurePosixPath(*map(safe_name, path.parent.parts), name)


class Sorter:
    """`mode` is `copy`, `link` or `symlink`. Whatever cannot be hard-linked is copied."""

    def __init__(self, folder: Path, mode: str, info: SpecInfo) -> None:
        self.folder, self._mode, self._names = folder, mode, folder_names(info.labels)
        self._is_multi_label = info.is_multi_label
        self._tidy_once = lru_cache(4096)(lambda place: _remove(place.glob(_UNFINISHED_COPY)))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot sort into {folder}: {error.strerror}") from error

    def remove_unfinished_copies(self) -> None:
        """Search all the folders for what a killed run left. Others are tidied as they are used."""
        _remove(self.folder.rglob(_UNFINISHED_COPY))

    def has(self, source: Source, result: Result) -> bool:
        """Whether the image is in the place of its best class."""
        first = self._class_folders(result)[0] / source.key
        taken = itertools.takewhile(os.path.isfile, _numbered(first))
        with suppress(OSError):
            return any(source.equals_file(path, trust_version=True) for path in taken)
        return False

    def place(self, source: Source, result: Result, trust_version: bool = False) -> bool:
        """Put an image in its folders, unless it is there. Return False if it cannot be sorted."""
        if result.index is None or not source.can_reopen():
            return False
        for folder in self._class_folders(result):
            self._place_in(folder, source, trust_version)
        return True

    def _class_folders(self, result: Result) -> list[Path]:
        if result.unsure:
            return [self.folder / UNSURE]
        indices = [p.index for p in (result.top if self._is_multi_label else result.top[:1])]
        names = self._names
        return [self.folder / (names[i] if 0 <= i < len(names) else str(i)) for i in indices]

    def _place_in(self, folder: Path, source: Source, trust_version: bool) -> None:
        try:
            try:
                self._place_at(folder / source.key, source, trust_version)
            except OSError as error:
                if error.errno not in _BAD_NAME:
                    raise
                self._place_at(folder / _safe_path(source.key), source, trust_version)
        except OSError as error:
            message = f"cannot put {source.name} at {folder / source.key}: {error.strerror}"
            hint = "--sort-mode link or copy works on any disk" if self._mode == "symlink" else None
            raise Error(message, hint=hint) from error

    def _place_at(self, first: Path, source: Source, trust_version: bool) -> None:
        first.parent.mkdir(parents=True, exist_ok=True)
        self._tidy_once(first.parent)
        for target in _numbered(first):
            if not os.path.lexists(target) and self._create(source, target):
                return
            if target.is_file() and source.equals_file(target, trust_version):
                return

    def _create(self, source: Source, target: Path) -> bool:
        """Return False if another shard has just taken the name."""
        try:
            if self._mode == "copy" or not isinstance(source, FileSource):
                _copy(source, target)
            elif self._mode == "symlink":
                source.symlink_as(target)
            elif not _try_link(source.hardlink_as, target):
                _copy(source, target)
        except FileExistsError:
            return False
        return True


def _numbered(first: Path) -> Iterator[Path]:
    """Yield the names that different images of one name get: IMG.JPG, IMG-2.JPG and so on."""
    yield first
    yield from (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _try_link(link: Callable[[Path], None], path: Path) -> bool:
    """Call `link(path)`, and return False if that hard link cannot be made.

    File systems that have no hard links refuse with many different errors.
    """
    try:
        link(path)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def _copy(source: Source, target: Path) -> None:
    """The copy gets its name only when whole, so an interrupted one is never taken as done."""
    part = target.with_name(_UNFINISHED_COPY.replace("*", secrets.token_hex(8)))
    try:
        for attempts_left in reversed(range(_COPY_ATTEMPTS)):
            source.save_as(part)
            try:
                _give_name(part, target)
                return
            except FileNotFoundError:  # Another shard took the part for a leftover, and removed it.
                if not attempts_left:
                    raise
    finally:
        _remove([part])


def _give_name(part: Path, target: Path) -> None:
    """A hard link cannot overwrite a file. A rename can, except on Windows, but FAT needs it."""
    if sys.platform == "win32" or not _try_link(target.hardlink_to, part):
        part.rename(target)
