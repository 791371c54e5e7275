"""Putting each image at DIR/label/relative/path, without overwriting anything."""

import errno
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from infer_cli.errors import Error, ImageError
from infer_cli.jobs.filing import copying
from infer_cli.runners.runner import SpecInfo
from infer_cli.sources import names
from infer_cli.sources.file import FileSource
from infer_cli.sources.originals import Original, originals_of
from infer_cli.sources.source import Source
from infer_cli.spec.labels.folder_names import UNSURE, folder_names
from infer_cli.spec.results import Result
from infer_cli.support.files import safe_name, shortened

_BAD_NAME = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
_SUFFIXES = {"JPEG": ".jpg", "JPEG2000": ".jp2"}  # Any other format's is its name.


class Placed(NamedTuple):
    targets: list[Path]  # Each source's place in the folder of the best class.
    originals: list[Original]  # For a move: the files that may now be removed.


class Sorter:
    """`mode` is `copy`, `link`, `symlink` or `move`. A move leaves removing to the caller."""

    def __init__(self, folder: Path, mode: str, info: SpecInfo) -> None:
        self.folder, self._mode, self._names = folder, mode, folder_names(info.labels)
        self._is_multi_label, self._max_bytes = info.is_multi_label, info.max_bytes
        self._tidy_once = lru_cache(4096)(
            lambda place: copying.remove(place.glob(copying.UNFINISHED_COPY))
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot sort into {folder}: {error.strerror}") from error

    def remove_unfinished_copies(self) -> None:
        """Search all the folders for what a killed run left. Others are tidied as they are used."""
        copying.remove(self.folder.rglob(copying.UNFINISHED_COPY))

    def has(self, source: Source, result: Result) -> bool:
        """Whether the image is in the place of its best class."""
        first = self._class_folders(result)[0] / source.key
        taken = itertools.takewhile(os.path.isfile, _numbered(first))
        with suppress(OSError):
            return any(source.equals_file(path, trust_version=True) for path in taken)
        return False

    def place(self, files: Sequence[Source], result: Result, trust_version: bool = False) -> Placed:
        """Put the files of one photograph in the result's folders, unless they are there."""
        moves = self._mode == "move"
        originals = originals_of(files) if moves else []
        name, folder, placed = files[0].name, self.folder, []
        try:
            paths = [self._path_of(source) for source in files]
            for folder in self._class_folders(result):
                where = files, originals, trust_version and not moves
                try:
                    placed.append(self._place_at([folder / path for path in paths], *where))
                except OSError as error:
                    if error.errno not in _BAD_NAME:
                        raise
                    placed.append(self._place_at([folder / _safe(path) for path in paths], *where))
        except (OSError, ImageError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            hint = "--sort-mode link or copy works on any disk" if self._mode == "symlink" else None
            raise Error(
                f"cannot put {name} at {folder / files[0].key}: {reason}", hint=hint
            ) from error
        # A file that was named where it belongs is its own copy.
        if moves and any(o.is_at(t) for o in originals for t in itertools.chain(*placed)):
            originals = []
        return Placed(placed[0], originals)

    def _path_of(self, source: Source) -> PurePosixPath:
        """A name that another program chose is made safe, and gets an extension if it has none."""
        if isinstance(source, FileSource):
            return PurePosixPath(source.key)
        path = names.confined(source.file_name) or "image"
        if not names.is_picture(path):
            from infer_cli.preprocess import sniff

            with suppress(ImageError), source.open(self._max_bytes) as data:
                kind = sniff.image_format(
                    data[: sniff.HEAD_BYTES] if isinstance(data, bytes) else b""
                )
                path += _SUFFIXES.get(kind, f".{kind.lower()}")
        return _safe(PurePosixPath(path))

    def _class_folders(self, result: Result) -> list[Path]:
        if result.unsure:
            return [self.folder / UNSURE]
        indices = [p.index for p in (result.top if self._is_multi_label else result.top[:1])]
        known = self._names
        return [self.folder / (known[i] if 0 <= i < len(known) else str(i)) for i in indices]

    def _place_at(
        self,
        firsts: list[Path],
        files: Sequence[Source],
        originals: list[Original],
        trust_version: bool,
    ) -> list[Path]:
        """Take the first number under which every file and sidecar is there already, or can go."""
        (folder := firsts[0].parent).mkdir(parents=True, exist_ok=True)
        self._tidy_once(folder)

        def is_there(source: Source, target: Path) -> bool:
            if self._mode == "move" and target.is_symlink():  # It may lead to the original.
                return False
            return target.is_file() and source.equals_file(target, trust_version)

        for targets in zip(*map(_numbered, firsts)):
            pairs: list[tuple[Source, Path]] = [(o.file, o.beside(targets)) for o in originals]
            pairs = pairs or [*zip(files, targets)]
            free = [(source, path) for source, path in pairs if not os.path.lexists(path)]
            if all(is_there(*pair) for pair in pairs if pair not in free) and all(
                copying.create(*pair, self._mode) or is_there(*pair) for pair in free
            ):
                break
        if self._mode == "move":
            copying.sync_folder(folder)
        return list(targets)


def _safe(path: PurePosixPath) -> PurePosixPath:
    """Make a relative path one that any file system takes. It keeps its extension."""
    name = safe_name(path.stem) + shortened(safe_name(path.suffix), 10)
    return PurePosixPath(*map(safe_name, path.parent.parts), name)


def _numbered(first: Path) -> Iterator[Path]:
    """Yield the names that different images of one name get: IMG.JPG, IMG-2.JPG and so on."""
    yield first
    yield from (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
