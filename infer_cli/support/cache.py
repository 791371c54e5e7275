"""The cache: folders named by a hash of what they were made from.

An entry appears by one rename, with a manifest of its files' checksums. It is checked before it is
used, so a torn or damaged entry is only a miss. A large entry that has passed is not read again
until one of its files changes.
"""

import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xxhash

from infer_cli.support.cpus import usable_cpus
from infer_cli.support.stamps import stamp_of
from infer_cli.support.version import __version__

GRAPH_BUILDERS = ("infer_cli.formats", "infer_cli.models")
"""The packages whose source code is part of every cache key."""
SIZE_LIMIT = 8 << 30
_MANIFEST = "manifest.json"
_CHECKED = "checked.json"  # The stamps that the entry's files had when they passed.
_BYTES_PER_PART = 8 << 20
_LARGE_BYTES = 2 * _BYTES_PER_PART
_SETTLED_SECONDS = 2  # Within one tick of a file system's clock, a change leaves the stamp alone.
_SPARED_SECONDS = 3600  # An entry used this recently may be open in another process.


def digest(*parts: str | bytes) -> str:
    hasher = xxhash.xxh3_128()
    for part in parts:
        data = os.fsencode(part)
        hasher.update(len(data).to_bytes(8))
        hasher.update(data)
    return hasher.hexdigest()


def file_digest(path: Path, start: int = 0, size: int = sys.maxsize) -> str:
    """Hash a file, or at most `size` of its bytes from `start` on."""
    hasher, buffer = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
    with open(path, "rb", buffering=0) as file:
        if start:  # A pipe cannot seek, even to where it is.
            file.seek(start)
        while count := file.readinto(buffer[:size]):
            hasher.update(buffer[:count])
            size -= count
    return hasher.hexdigest()


def key(*parts: str) -> str:
    """Make the key for something built from a model. It changes when the builders' code does."""
    return digest(_code_digest(), *parts)


@cache
def _code_digest() -> str:
    packages = filter(None, map(find_spec, GRAPH_BUILDERS))
    sources = []
    for package in packages:  # Every run does this, and pathlib would take twice as long.
        for folder, _, names in sorted(os.walk(os.path.dirname(str(package.origin)))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    sources.append(file.read())
    return digest(__version__, *sources)


def roots() -> Iterator[Path]:
    """Yield the cache folder, then a private temporary one for when that cannot be written."""
    if chosen := os.environ.get("INFER_CLI_CACHE"):
        yield Path(os.path.abspath(os.path.expanduser(chosen)))
    else:
        import platformdirs

        yield platformdirs.user_cache_path("infer-cli", appauthor=False)
    import tempfile

    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else None
        spare = Path(tempfile.gettempdir(), f"infer-cli-{user or 0}")
        spare.mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()  # Anyone may have made this name first.
        private = user is None or (status.st_uid == user and not status.st_mode & 0o077)
        if private and stat.S_ISDIR(status.st_mode):
            yield spare


def find(key: str) -> Path | None:
    """Return the entry's folder, if it is there and intact."""
    for root in roots():
        if _is_intact(entry := root / "entries" / key):
            with suppress(OSError):
                os.utime(entry)
            return entry
    return None


def is_entry(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file() and any(folder.is_relative_to(root) for root in roots())


def workspace(key: str) -> Path | None:
    """Return a folder for files that keep changing. It is pruned as an entry is, but unchecked."""
    for root in roots():
        with suppress(OSError):
            (folder := root / "entries" / key).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.utime(folder)
                return folder
    return None


def fetch(key: str, fill: Callable[[Path], object]) -> Path | None:
    """Find an entry, or have `fill` write its files. None means that nowhere is writable."""
    return find(key) or store(key, fill)


def store(key: str, fill: Callable[[Path], object], replace: bool = False) -> Path | None:
    """Write an entry, unless another process has just done so."""
    import shutil
    import tempfile

    from filelock import FileLock

    for root in roots():
        entry = root / "entries" / key
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.with_suffix(".lock")):
                if not replace and _is_intact(entry):
                    return entry
                with tempfile.TemporaryDirectory(dir=entry.parent, suffix=".part") as scratch:
                    (draft := Path(scratch, "entry")).mkdir()
                    fill(draft)
                    checksums = {path.name: _checksum(path) for path in draft.iterdir()}
                    (draft / _MANIFEST).write_text(json.dumps(checksums))
                    shutil.rmtree(entry, ignore_errors=True)
                    entry.unlink(missing_ok=True)
                    draft.rename(entry)
            if _size(entry) > SIZE_LIMIT >> 13:  # Tiny entries do not pay for a scan.
                _prune(entry.parent)
            return entry
    return None


def recall(key: str) -> Any:
    """Return the value that was given to `remember`, or None."""
    entry = find(key)
    return entry and json.loads((entry / "value.json").read_bytes())


def remember(key: str, value: object) -> None:
    store(key, lambda folder: (folder / "value.json").write_text(json.dumps(value)), replace=True)


def memo(key: str, compute: Callable[[], Any]) -> Any:
    """Return a cached JSON value, computing and storing it if there is none."""
    with suppress(OSError):  # Another process may be replacing the entry.
        if (value := recall(key)) is not None:
            return value
    remember(key, value := compute())
    return value


def _is_intact(entry: Path) -> bool:
    try:
        checksums = json.loads((entry / _MANIFEST).read_bytes())
        names = set(os.listdir(entry)) - {_MANIFEST, _CHECKED}
        stamps = {name: stamp_of(entry / name) for name in sorted(names)}
        state = json.dumps([checksums, stamps]).encode()
        if (entry / _CHECKED).exists() and (entry / _CHECKED).read_bytes() == state:
            return True
        if not names or checksums != {name: _checksum(entry / name) for name in names}:
            return False
    except (OSError, ValueError):
        return False
    with suppress(OSError):  # The cache may be read-only.
        _mark_as_checked(entry, names, state)
    return True


def _mark_as_checked(entry: Path, names: set[str], state: bytes) -> None:
    """Spare later runs the checksums. The files are synced first, so no power cut can tear them."""
    statuses = [(entry / name).stat() for name in names]
    age = time.time() - max(status.st_ctime for status in statuses)
    if sum(status.st_size for status in statuses) > _LARGE_BYTES and age > _SETTLED_SECONDS:
        for name in names:
            with open(entry / name, "rb+") as file:
                os.fsync(file.fileno())
        (entry / _CHECKED).write_bytes(state)


def _checksum(path: Path) -> str:
    """Hash a large file in parts on all processors, since the run waits for this."""
    if (size := path.stat().st_size) <= _LARGE_BYTES:
        return file_digest(path)
    from concurrent.futures import ThreadPoolExecutor

    starts = range(0, size, _BYTES_PER_PART)
    with ThreadPoolExecutor(usable_cpus()) as pool:
        return digest(*pool.map(lambda start: file_digest(path, start, _BYTES_PER_PART), starts))


def _size(folder: Path) -> int:
    """Entries that share a file each count their share of it."""
    return sum(stamp.st_size // (stamp.st_nlink or 1) for stamp in map(os.stat, folder.iterdir()))


def _prune(entries: Path) -> None:
    """Drop what killed processes left behind, and the least recently used past the limit."""
    import shutil

    with suppress(OSError):
        folders = [(path.stat().st_mtime, path) for path in entries.iterdir() if path.is_dir()]
        total = 0
        for used, folder in sorted(folders, reverse=True):
            total += _size(folder)
            unwanted = total > SIZE_LIMIT or folder.suffix == ".part"
            if unwanted and time.time() - used > _SPARED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
                folder.with_suffix(".lock").unlink(missing_ok=True)
