"""Turning the inputs that a user names into sources, lazily and in a fixed order."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.sources import file, folder, urls
from infer_cli.sources.containers import kind as containers
from infer_cli.sources.file import STDIN
from infer_cli.sources.kinds import kind_of
from infer_cli.sources.listed_file import ListedFile
from infer_cli.sources.lists import PathList
from infer_cli.sources.remote import kind as remote
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import FailedSource, Source, Sources

_MOST_BYTES_HELD = 256 << 20
"""Images from memory are copied. After this many bytes of them, the run pauses to catch up."""


class Finder:
    """Finds the sources for some inputs, and then those that a list names.

    An input is a name, or an image in memory.
    """

    def __init__(
        self,
        inputs: Iterable[object],
        selection: Selection | None = None,
        path_list: PathList | None = None,
    ) -> None:
        self._inputs, self._path_list = inputs, path_list
        self.selection = selection or Selection()
        self._roots: dict[str, folder.Identity | None] = {}
        self._found_any = False

    @property
    def names(self) -> list[str]:
        """The inputs that were named, and the file of the list."""
        inputs = self._inputs if isinstance(self._inputs, Sequence) else []
        names = [name for name in inputs if isinstance(name, str)]
        return [*names, self._path_list.name] if self._path_list else names

    @property
    def root(self) -> str:
        """The one input that was named, or the deepest folder that holds several."""
        first = self.names[0]
        if len(self.names) == 1:
            return first
        if not all(map(urls.is_url, self.names)):
            return _common_folder([name for name in self.names if not urls.is_url(name)])
        return f"{first.partition('://')[0]}:/{Path(_common_folder(self.names)).as_posix()}"

    @property
    def is_lazy(self) -> bool:
        """Whether the inputs come from an iterator, which may be slow to give them."""
        return not isinstance(self._inputs, Sequence)

    def start(self, may_be_empty: bool = False) -> Sources:
        """Return the sources. Having none is an error, raised before a model is downloaded."""
        sources = self._in_shard()
        first = next(filter(None, sources), None)
        if not self._found_any and not may_be_empty:
            passed_over = (text := self.selection.passed_over_text()) and f" ({text})"
            hint = "folders are searched by extension; a file that you name is always tried"
            raise Error(f"no images found{passed_over}", hint=hint)
        return itertools.chain([first] if first else [], sources)

    def require_every_input(self) -> None:
        """Refuse a name that is not there, for a command whose result would be wrong without it."""
        for name in self.names:
            if kind_of(name) is file and not os.path.exists(name):
                raise Error(f"{name} does not exist")

    def require_an_input(self) -> None:
        """Refuse to start if none of the named inputs is there, which is likely a typing error."""
        present = (kind_of(name) is not file or file.is_present(name) for name in self.names)
        if not self._path_list and not any(present):
            raise Error(f"no images found: there is no {self.names[0]}")

    def count(self) -> int | None:
        """Search again, to count the sources. Return None if that is impossible or costly."""
        if self._path_list and not self._path_list.can_reopen():
            return None
        if any(map(containers.is_slow_to_list, self.known_names())):
            return None
        again = Finder(self._inputs, self.selection.silent_copy(), self._path_list)
        return sum(source is not None for source in again._in_shard())

    def known_names(self) -> Iterator[str]:
        """Yield the inputs that were named, and those of a list that can be read again."""
        yield from self.names[:-1] if self._path_list else self.names
        if self._path_list and self._path_list.can_reopen():
            yield from filter(None, self._path_list)

    def check_roots(self) -> None:
        """Raise if an input folder has vanished. That is a lost drive, and not many bad files."""
        for root, identity in self._roots.items():
            if folder.identity_of(root) != identity:
                raise Error(f"{root} has vanished", hint="bring it back, and go on with --resume")

    def _in_shard(self) -> Iterator[Source | None]:
        for source in itertools.chain(self._from_inputs(), self._from_list()):
            self._found_any |= source is not None
            if source is None or self.selection.in_shard(source.key):
                yield source

    def _from_inputs(self) -> Iterator[Source | None]:
        names, held = self.names[:-1] if self._path_list else self.names, 0
        local = [name for name in names if not urls.is_url(name)]
        base, remote_base = os.getcwd(), os.sep
        if local:
            self._watch(base := _common_folder(local))
        elif names:  # Beside local inputs, the keys of remote ones keep their host.
            remote_base = _common_folder(names)
        for item in self._inputs:
            if isinstance(item, str):
                if (kind := kind_of(item)) is folder:
                    self._watch(item)
                key = _key(item, remote_base if urls.is_url(item) else base)
                yield from kind.find(item, key, self.selection)
                continue
            from infer_cli.sources import memory

            yield (source := memory.source_for(item))
            if (held := held + memory.memory_used(source)) > _MOST_BYTES_HELD:
                yield None
                held = 0

    def _from_list(self) -> Iterator[Source | None]:
        base, last_folder = os.getcwd(), None
        for entry in self._path_list or ():
            if entry is None:
                yield None
                continue
            name = f"./{entry}" if entry == STDIN else entry
            if (kind := kind_of(name)) is not file:
                key = _key(name, os.sep if urls.is_url(name) else base)
                if _holds_many(name) or self.selection.takes_file(key):
                    yield from kind.find(name, key, self.selection)
                else:
                    self.selection.pass_over(urls.public_name(name))
            elif self.selection.takes_file(key := _key(name, base)):
                if os.path.dirname(name) != last_folder:
                    self._watch_drive_of(last_folder := os.path.dirname(name))
                yield ListedFile(name, key, from_list=True)
            else:
                self.selection.pass_over(name)

    def _watch(self, root: str) -> None:
        self._roots.setdefault(root, folder.identity_of(root))

    def _watch_drive_of(self, path: str) -> None:
        if folder.identity_of(mount := os.path.realpath(path)):
            while not os.path.ismount(mount):
                mount = os.path.dirname(mount)
            self._watch(mount)


def _common_folder(names: list[str]) -> str:
    """Return the deepest folder that holds all these files, and is or holds all these folders."""
    folders = [_path(n) if _holds_many(n) else os.path.dirname(_path(n)) for n in names]
    try:
        return os.path.commonpath(folders)
    except ValueError:  # They are on different drives.
        return os.getcwd()


def _holds_many(name: str) -> bool:
    if containers.claims(name):
        return containers.is_folder(name)
    return remote.is_prefix(name) if urls.is_url(name) else os.path.isdir(name)


def _path(name: str) -> str:
    """Return an absolute path. That of a URL starts with its host."""
    return (
        os.path.normpath(f"/{urls.as_path(name)}") if urls.is_url(name) else os.path.abspath(name)
    )


def _key(name: str, base: str) -> str:
    """Return the path relative to `base`, or to the root if it lies outside. It has no `..`."""
    path, base = _path(name) + os.sep, base.rstrip(os.sep) + os.sep
    inner = path[len(base) :] if path.startswith(base) else os.path.splitdrive(path)[1]
    return inner.strip(os.sep).replace(os.sep, "/")


def without_failed_listings(found: Sequence[Source]) -> list[Source]:
    """Return the sources that stand for images. If a failure left none, raise that."""
    failed = [s for s in found if isinstance(s, FailedSource) and s.inner == ""]
    if failed and len(failed) == len(found):
        raise Error(f"{failed[0].name}: {failed[0].error}")
    return [source for source in found if source.inner != ""]
