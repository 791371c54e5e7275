"""Turning the paths that a user names into image files, lazily and in a fixed order."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from infer_cli.errors import Error, ImageError
from infer_cli.sources.selection import Selection
from infer_cli.support.text import plural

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
    relative: str = ""
    """Its place among the inputs, with forward slashes. It stays the same if they all move."""
    error: ImageError | None = None
    """Why it is not even to be opened."""
    stamp: tuple[int, int] | None = None
    """Its size and time before it was read, where a run keeps track."""
    listed: bool = False
    """It is from a list, which has no root that its relative path could start from."""


Sources = Iterator[Source | None]
"""None means that the next one may be a while, so everything before it should be finished."""


class Finder:
    """Iterates over the sources under some paths, and then over those that a list names."""

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        listed: Iterable[str | None] = (),
        selection: Selection | None = None,
    ) -> None:
        self._paths, self._listed = paths, listed
        self._selection = selection or Selection()
        self._roots: dict[str, tuple[int, int] | None] = {}
        self.found = 0
        """Sources so far, those of other shards included."""
        self.passed_over = 0

    def start(self) -> Sources:
        """Check that there is something to do, before a model is downloaded for it."""
        sources = iter(self)
        first = next(filter(None, sources), None)
        if not self.found:
            passed = (
                f" ({plural(self.passed_over, 'file')} passed over)" if self.passed_over else ""
            )
            raise Error(
                f"no images found{passed}",
                hint="folders are searched by extension; a file that you name is always tried",
            )
        return itertools.chain([first] if first else [], sources)

    def __iter__(self) -> Sources:
        for source in self._all():
            self.found += source is not None
            if source is None or self._selection.in_shard(source.relative):
                yield source

    def check_roots(self) -> None:
        """Tell a drive that has been unplugged from a file that has failed."""
        for root, identity in self._roots.items():
            if _identity(root) != identity:
                raise Error(f"{root} has vanished", hint="bring it back, and go on with --resume")

    def _all(self) -> Sources:
        base = os.getcwd()
        if isinstance(self._paths, Sequence) and self._paths:
            base = _common_folder([os.fsdecode(path) for path in self._paths])
            self._roots[base] = _identity(base)
        for path in map(os.fsdecode, self._paths):
            if path != STDIN and os.path.isdir(path):
                self._roots[path] = _identity(path)
                yield from self._walk(path, _relative(path, base))
            else:
                yield Source(path, _relative(path, base))
        base, folder = os.getcwd(), None
        for entry in self._listed:
            if entry is None:
                yield None
            elif os.path.isdir(entry):
                yield from self._walk(entry, _relative(entry, base))
            elif self._selection.takes_file(relative := _relative(entry, base)):
                if folder != (folder := os.path.dirname(entry)):
                    self._watch_drive_of(folder or ".")
                yield Source(f"./{entry}" if entry == STDIN else entry, relative, listed=True)
            else:
                self.passed_over += 1

    def _watch_drive_of(self, folder: str) -> None:
        if _identity(folder):
            mount = os.path.realpath(folder)
            while not os.path.ismount(mount):
                mount = os.path.dirname(mount)
            self._roots.setdefault(mount, _identity(mount))

    def _walk(self, root: str, prefix: str) -> Iterator[Source]:
        # Each level: a folder, the way to it from the root, its identity, and the names to come.
        levels: list[tuple[str, str, object, Iterator[bytes]]] = []
        entering: tuple[str, str] | None = (root, "")
        prefix += "/" * bool(prefix)
        while entering or levels:
            if entering:
                (folder, inner), entering = entering, None
                identity = _identity(folder)
                if identity and identity[1] and any(identity == level[2] for level in levels):
                    continue
                try:
                    levels.append((folder, inner, identity, iter(self._list(folder))))
                except OSError as error:
                    problem = ImageError(f"cannot read the folder: {error.strerror}", "unreadable")
                    yield Source(folder, prefix + inner or "/", problem)
                continue
            if (raw := next(levels[-1][3], None)) is None:
                levels.pop()
                continue
            name = os.fsdecode(raw)
            path, inner = os.path.join(levels[-1][0], name.rstrip("/")), levels[-1][1] + name
            if name.endswith("/"):
                entering = (path, inner) if self._selection.takes_folder(inner, path) else None
            elif self._selection.takes_file(inner, prefix + inner, path):
                yield Source(path, prefix + inner)
            else:
                self.passed_over += 1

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


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        found = os.stat(folder)
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino


def _common_folder(paths: list[str]) -> str:
    """The deepest folder that holds all these files and is or holds all these folders."""
    whole = [os.path.abspath(path) for path in paths]
    try:
        return os.path.commonpath([p if os.path.isdir(p) else os.path.dirname(p) for p in whole])
    except ValueError:  # They are on different drives.
        return os.getcwd()


def _relative(path: str, base: str) -> str:
    """The way from `base`, or for a path outside it, from the top. It never climbs."""
    whole, base = os.path.abspath(path) + os.sep, base.rstrip(os.sep) + os.sep
    inner = whole[len(base) :] if whole.startswith(base) else os.path.splitdrive(whole)[1]
    return inner.strip(os.sep).replace(os.sep, "/")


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
