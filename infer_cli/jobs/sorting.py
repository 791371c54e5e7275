"""Putting each image at DIR/label/relative/path, without overwriting or moving anything."""

import errno
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.sources.file import FileSource
from infer_cli.sources.source import Source
from infer_cli.spec.results import Result
from infer_cli.support.text import UNSAFE

UNSURE = "_unsure"

_FORBIDDEN = re.compile(rf'[{UNSAFE}/\\:*?"<>|]')
_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")  # Reserved on Windows.
_LONGEST_BYTES = 120
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK, errno.ENOSYS)


def folder_names(labels: Sequence[str]) -> list[str]:
    """Name each class's folder: one safe path component, distinct even if case is ignored."""
    names = []
    for index, label in enumerate(labels):
        name = _FORBIDDEN.sub("_", label).encode()[:_LONGEST_BYTES].decode(errors="ignore")
        name = name.strip(". ") or str(index)
        names.append(f"_{name}" if _DEVICES.match(name) else name)
    while True:
        folded = [unicodedata.normalize("NFC", name).casefold() for name in names]
        counts = Counter([UNSURE, *folded])
        if max(counts.values()) == 1:
            return names
        names = [f"{n}_{i}" if counts[f] > 1 else n for i, (n, f) in enumerate(zip(names, folded))]


class Sorter:
    """`mode` is `copy`, `link` or `symlink`. Whatever cannot be linked is copied."""

    def __init__(self, folder: Path, mode: str, labels: Sequence[str]) -> None:
        self._folder, self._mode, self._names = folder, mode, folder_names(labels)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot sort into {folder}: {error.strerror}") from error

    def place(self, source: Source, result: Result, trust_version: bool = False) -> None:
        """Put an image in its folder, unless it is there. A different namesake gets a number."""
        if (index := result.index) is None or not source.can_reopen():
            return
        name = self._names[index] if 0 <= index < len(self._names) else str(index)
        first = self._folder / (UNSURE if result.unsure else name) / source.key
        try:
            first.parent.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                target = first.with_stem(f"{first.stem}-{number}") if number > 1 else first
                if not os.path.lexists(target) and self._create(source, target):
                    return
                if target.is_file() and source.equals_file(target, trust_version):
                    return
        except OSError as error:
            raise Error(f"cannot put {source.name} at {first}: {error.strerror}") from error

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


def _try_link(link: Callable[[Path], None], path: Path) -> bool:
    """Call `link(path)`, and return False if the file system cannot make that hard link."""
    try:
        link(path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def _copy(source: Source, target: Path) -> None:
    """The copy gets its name only when whole, so an interrupted one is never taken as done."""
    part = target.with_name(f".infer-cli-{os.getpid()}.part")
    try:
        source.save_as(part)
        if not _try_link(target.hardlink_to, part):  # A link cannot overwrite, but FAT has none.
            part.rename(target)
    finally:
        part.unlink(missing_ok=True)
