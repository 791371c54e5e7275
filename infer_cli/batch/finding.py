"""Turning the paths that a user names into image files, lazily and in a fixed order."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from infer_cli.errors import ImageError

STDIN = "-"

IMAGE_SUFFIXES = frozenset(
    b".jpg .jpeg .jpe .jfif .jif .pjpeg .pjp .mpo .png .apng .gif .bmp .tif .tiff .webp .avif "
    b".avifs .heic .heif .hif .jxl .jp2 .j2k .jpf .jpx .ppm .pgm .pbm .pnm .pfm .ico .qoi "
    b".psd".split()
)
_LITTER = frozenset(
    name.lower()
    for name in (
        *(b"Thumbs.db", b"ehthumbs.db", b"desktop.ini", b"__MACOSX", b"$RECYCLE.BIN", b"RECYCLER"),
        *(b"System Volume Information", b"lost+found", b"@eaDir", b"#recycle", b"@Recycle"),
    )
)


class Source(NamedTuple):
    """One input."""

    path: str
    """As the user wrote it, with the rest of the way joined on."""
    error: ImageError | None = None
    """Why it cannot even be opened."""


class Finder:
    """Iterates over the sources under `paths`, counting the files that it passes over."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._paths = paths
        self.passed_over = 0

    def __iter__(self) -> Iterator[Source]:
        for path in map(os.fsdecode, self._paths):
            if path != STDIN and os.path.isdir(path):
                yield from self._walk(path)
            else:
                yield Source(path)

    def _walk(self, root: str) -> Iterator[Source]:
        # Each level: a folder, its identity, and the names that are still to come.
        levels: list[tuple[str, tuple[int, int], Iterator[bytes]]] = []
        entering: str | None = root
        while entering is not None or levels:
            if entering is not None:
                try:
                    found = os.stat(entering)
                    identity = (found.st_dev, found.st_ino)
                    if not found.st_ino or all(identity != level[1] for level in levels):
                        levels.append((entering, identity, iter(self._list(entering))))
                except OSError as error:
                    message = f"cannot read the folder: {error.strerror}"
                    yield Source(entering, ImageError(message, "unreadable"))
                entering = None
            elif (name := next(levels[-1][2], None)) is None:
                levels.pop()
            elif name.endswith(b"/"):
                entering = os.path.join(levels[-1][0], os.fsdecode(name[:-1]))
            else:
                yield Source(os.path.join(levels[-1][0], os.fsdecode(name)))

    def _list(self, folder: str) -> list[bytes]:
        """The images and subfolders. A slash after each folder makes whole paths sort bytewise."""
        names = []
        with os.scandir(os.fsencode(folder)) as entries:
            for entry in entries:
                name = entry.name
                if name.startswith(b".") or name.lower() in _LITTER:
                    self.passed_over += 1
                elif _is_folder(entry):
                    names.append(name + b"/")
                elif os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES and _is_file(entry):
                    names.append(name)
                else:
                    self.passed_over += 1
        names.sort()
        return names


def _is_folder(entry: os.DirEntry[bytes]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_file(entry: os.DirEntry[bytes]) -> bool:
    """A regular file, or a broken link, which gets a record. Never a pipe, which would block."""
    try:
        return entry.is_file() or not os.path.exists(entry.path)
    except OSError:
        return True
