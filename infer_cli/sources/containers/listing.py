"""Finding the images in a container, with the classes that came with them."""

import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec

from infer_cli.errors import Error, ImageError, install_hint
from infer_cli.sources import names, urls
from infer_cli.sources.containers import tar, zip
from infer_cli.sources.containers.members import CUT, Entry, Member, reading_errors
from infer_cli.sources.containers.random_access import COMPRESSIONS, Container
from infer_cli.sources.file import FileSource
from infer_cli.sources.remote.objects import RemoteSource
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import BytesSource, FailedSource, KnownClass, Source, failed_listing
from infer_cli.support.notes import note
from infer_cli.support.scratch_database import ScratchDatabase
from infer_cli.support.text import as_bytes

_SECONDS_REMEMBERED = 1
_LONGEST_CLASS, _MOST_IN_A_SAMPLE = 1000, 64

_Found = Iterator[tuple[Container, str, Entry, list[KnownClass] | None]]
"""For each file: the container as it has to be read, the file's path, its place and classes."""


def container_named(name: str) -> Container | None:
    """Return None if a server says that there is no such object."""
    if not urls.is_url(name):
        return Container(name, os.path.abspath(name), FileSource(name).version() or (0, 0))
    if not (remote := _looked_up(name, int(time.monotonic() // _SECONDS_REMEMBERED))).exists():
        return None
    return Container(remote.name, name, remote.version() or (-1, 0))


def images_in(
    container: Container, folder: str, key: str, selection: Selection
) -> Iterator[Source]:
    """Yield the images under `folder`. If the container is cut or damaged, a failure comes last."""
    start, has_nested, has_any = f"{folder}/" if folder else "", False, False
    name = urls.joined(container.name, folder) if folder else container.name
    try:
        for readable, path, entry, classes in _files_in(container):
            if path == folder:  # It is one image, whose name does not say so.
                yield Member(readable, path, key or posixpath.basename(path), entry)
                return
            if not path.startswith(start):
                continue
            inner, has_any = path.removeprefix(start), True
            member = Member(readable, path, posixpath.join(key, inner), entry)
            member.inner, member.known_classes = inner, classes
            if _is_table(container):
                if selection.takes_file(member.key, member.name):
                    yield member
            elif names.is_container(path) and not has_nested:
                has_nested = True
                note(f"{member.name} is passed over, as is any other archive inside an archive")
                selection.pass_over(member.name, "nested archive")
            elif selection.takes_entry(inner, member.key, member.name, is_nested=True):
                yield member
        if folder and not has_any:
            raise ImageError("the archive has nothing of this name", "not_found")
    except ImageError as error:
        kept = ": the images before that are kept" if str(error).startswith(CUT) and has_any else ""
        yield failed_listing(name, key, ImageError(f"{error}{kept}", error.kind), container.version)


def one_image(container: Container, path: str, key: str) -> Source:
    index, failure = _index_of(container)
    if path in index:
        readable, entry = index[path]
        return Member(readable, path, key, entry)
    missing = BytesSource(urls.joined(container.name, path), key, data=b"")
    return FailedSource(missing, failure or ImageError("no such member or row", "not_found"))


@lru_cache(8)
def _index_of(container: Container) -> tuple[dict[str, tuple[Container, Entry]], ImageError | None]:
    """A list may name many members of one archive, which is then read through only once."""
    index = {}
    try:
        for readable, path, entry, _ in _files_in(container):
            index[path] = readable, entry
    except ImageError as error:
        return index, error
    return index, None


@lru_cache(8)
def _looked_up(url: str, period: int) -> RemoteSource:
    """A list of many members asks about their archive only once in a period."""
    return RemoteSource(url)


def _is_table(container: Container) -> bool:
    return names.suffix_of(container.name.partition("?")[0]) == ".parquet"


def _files_in(container: Container) -> _Found:
    with reading_errors():
        if _is_table(container):
            yield from _rows(container)
            return
        with container.open() as file:
            head = file.read(8)
        compression = next((m for magic, m in COMPRESSIONS.items() if head.startswith(magic)), None)
        container = container._replace(compression=compression)
        is_zip = head.startswith((zip.SIGNATURE, b"PK\x05\x06"))
        yield from _with_classes(
            container, _told_apart((zip if is_zip else tar).entries(container))
        )


def _rows(container: Container) -> _Found:
    if not find_spec("pyarrow"):
        raise Error("Parquet needs pyarrow, which is not installed", hint=install_hint("parquet"))
    from infer_cli.sources.containers import parquet

    for number, (row, classes) in enumerate(parquet.rows(container)):
        yield container, str(number), row, classes


def _told_apart(entries: Iterator[tuple[str, Entry]]) -> Iterator[tuple[str, Entry]]:
    """An archive can hold several files of one path. The second `a.jpg` becomes `a~2.jpg`."""
    seen = ScratchDatabase("create table seen (path blob primary key, times)")
    count = "insert into seen values (?, 1) on conflict (path) do update set times = times + 1"
    for path, entry in entries:
        seen.execute(count, [as_bytes(path)])
        (times,) = seen.execute("select times from seen where path = ?", [as_bytes(path)])
        stem, suffix = posixpath.splitext(path)
        yield path if times == 1 else f"{stem}~{times}{suffix}", entry


def _with_classes(container: Container, entries: Iterator[tuple[str, Entry]]) -> _Found:
    """In WebDataset a sample's files lie together and share a stem, and a `.cls` has its class."""
    sample: list[tuple[str, Entry]] = []

    def finished() -> _Found:
        classes = None
        for path, entry in sample:
            if names.suffix_of(path) == ".cls" and entry.version[0] <= _LONGEST_CLASS:
                with suppress(ImageError), reading_errors():
                    text = entry.read(container).decode(errors="replace").strip()
                    classes = [KnownClass(text)] if text and text != "-1" else None
        files = [file for file in sample if names.suffix_of(file[0]) != ".cls"]
        if classes and not files:
            note(
                f"{container.name} has .cls members that do not lie next to their images, so they"
                " give no class: make it with tar --sort=name"
            )
        sample.clear()
        return ((container, path, entry, classes) for path, entry in files)

    try:
        for path, entry in entries:
            if sample and (_stem(path) != _stem(sample[0][0]) or len(sample) >= _MOST_IN_A_SAMPLE):
                yield from finished()
            sample.append((path, entry))
    except (ImageError, EOFError, OSError):
        yield from finished()
        raise
    yield from finished()


def _stem(path: str) -> tuple[str, str]:
    folder, name = posixpath.split(path)
    return folder, name.partition(".")[0]
