"""Putting each image at DIR/label/relative/path, without overwriting or moving anything."""

import errno
import filecmp
import itertools
import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.sources.finder import Source
from infer_cli.spec.results import Result
from infer_cli.support.text import UNSAFE

UNSURE = "_unsure"

_FORBIDDEN = re.compile(rf'[{UNSAFE}/\\:*?"<>|]')
_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")  # Reserved on Windows.
_LONGEST_BYTES = 120
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK, errno.ENOSYS)


def folder_names(labels: Sequence[str]) -> list[str]:
    """A name for each class that is one safe path component, and differs on any file system."""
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
    def __init__(self, folder: Path, mode: str, labels: Sequence[str]) -> None:
        self._folder, self._mode, self._names = folder, mode, folder_names(labels)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot sort into {folder}: {error.strerror}") from error

    def place(self, source: Source, result: Result, trust_times: bool = False) -> None:
        """Skip an image that is there already. Another of the same name gets a number."""
        if (index := result.index) is None or not os.path.isfile(source.path):
            return
        name = self._names[index] if 0 <= index < len(self._names) else str(index)
        first = self._folder / (UNSURE if result.unsure else name) / source.relative
        try:
            first.parent.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                target = first.with_stem(f"{first.stem}-{number}") if number > 1 else first
                if not os.path.lexists(target) and self._created(source.path, target):
                    return
                if target.is_file() and (
                    target.samefile(source.path) or filecmp.cmp(source.path, target, trust_times)
                ):
                    return
        except OSError as error:
            raise Error(f"cannot put {source.path} at {first}: {error.strerror}") from error

    def _created(self, original: str, target: Path) -> bool:
        try:
            if self._mode == "symlink":
                target.symlink_to(os.path.abspath(original))
            elif self._mode == "copy" or not _linked(os.path.realpath(original), target):
                _copy(original, target)
        except FileExistsError:  # Another shard has just taken the name.
            return False
        return True


def _linked(original: str | Path, target: Path) -> bool:
    try:
        os.link(original, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def _copy(original: str, target: Path) -> None:
    """The copy gets its name only when whole, so an interrupted one is never taken as done."""
    part = target.with_name(f".infer-cli-{os.getpid()}.part")
    try:
        shutil.copy2(original, part)
        if not _linked(part, target):  # Linking cannot overwrite, but FAT has no links.
            part.rename(target)
    finally:
        part.unlink(missing_ok=True)
