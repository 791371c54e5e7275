"""From what a user names to a Graph, by way of the cache."""

import os
from collections.abc import Callable, Iterable
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infer_cli.errors import ModelError
from infer_cli.formats import sniff
from infer_cli.formats.graph import Graph
from infer_cli.formats.locations import LARGEST_SINGLE_FILE, check_length, weights_file
from infer_cli.models import sources
from infer_cli.support import cache
from infer_cli.support.stamps import stamp_of

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft
    from infer_cli.formats.mindir.reader import MindIR


def load(model: str | os.PathLike[str] = sources.DEFAULT, *, key: bytes | None = None) -> Graph:
    """Load an ONNX or MindIR file, a model folder, a named model, or `hf:ORG/REPO[/FILE]`.

    `key` opens an encrypted MindIR export.
    """
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model is given by its name or path, not as {type(model).__name__}")
    name = os.fspath(model)
    try:
        found = sources.locate(name)
        if isinstance(found, sources.Checkpoint):
            return _load_checkpoint(name, found)
        kind = sniff.model_format(found)
        if kind == "encrypted":
            return _load_encrypted(name, found, key)
        return _load_mindir(name, found) if kind == "mindir" else _load_onnx(name, found)
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or name}: {error.strerror}") from error


def from_memory(name: str, data: bytes) -> Graph:
    """Load serialized ONNX that has no file. Nothing made from it is cached."""
    return Graph(
        name, "onnx", cache.digest(data), _summary_of(data, name), lambda: data, secret=True
    )


def _load_onnx(name: str, path: Path) -> Graph:
    watch = _Watch()
    main = watch.digest([path])
    summary = cache.memo(cache.key(main, "file"), lambda: _summary_of(watch.verified(path), name))
    weights = [weights_file(path, location) for location in summary["external_files"]]
    for file, needed in zip(weights, summary["external_files"].values()):
        check_length(file, needed)
    digest = cache.digest(main, watch.digest(weights))

    def onnx() -> Path | bytes:
        # onnxruntime refuses weights that a symlink takes elsewhere, so bring those in ourselves.
        folder = path.parent.resolve()
        linked = any(not file.resolve().is_relative_to(folder) for file in weights)
        if not linked or summary["weight_bytes"] > LARGEST_SINGLE_FILE:
            return watch.verified(path)
        from infer_cli.formats.onnx_file import read_whole

        return bytes(read_whole(watch.verified(path)).SerializeToString())

    return Graph(name, "onnx", digest, summary, onnx, (path, *weights))


def _load_mindir(name: str, path: Path) -> Graph:
    watch = _Watch()
    main = watch.digest([path])

    @once
    def parsed() -> "MindIR":
        from infer_cli.formats.mindir.reader import MindIR

        return MindIR(watch.verified(path))

    def convert() -> "Draft":
        from infer_cli.formats.mindir.convert import convert

        mindir = parsed()
        parsed.cache_clear()
        return convert(mindir)

    from infer_cli.formats.mindir.split import variable_files

    weights = variable_files(
        path, cache.memo(cache.key(main, "file"), lambda: parsed().locations())
    )
    digest = cache.digest(main, watch.digest(weights))
    onnx = _conversion(digest, convert)
    summary = cache.memo(cache.key(digest, "summary"), lambda: _summary_of(onnx(), name))
    parsed.cache_clear()
    return Graph(name, "mindir", digest, summary, onnx, (path, *weights))


def _load_encrypted(name: str, path: Path, key: bytes | None) -> Graph:
    from infer_cli.formats.mindir.convert import convert
    from infer_cli.formats.mindir.reader import MindIR
    from infer_cli.formats.mindir.split import variable_files

    mindir = MindIR(path, key)
    files = (path, *variable_files(path, mindir.locations()))
    data = convert(mindir).serialized()
    digest, summary = _Watch().digest(files), _summary_of(data, name)
    return Graph(name, "mindir", digest, summary, lambda: data, files, secret=True)


def _load_checkpoint(name: str, checkpoint: sources.Checkpoint) -> Graph:
    watch = _Watch()
    files = () if checkpoint.pinned else tuple(checkpoint.files())
    digest = cache.digest(checkpoint.pinned or watch.digest(files))

    def convert() -> "Draft":
        from infer_cli.models.build import build

        return build(name, [watch.verified(path) for path in checkpoint.files()])

    def describe() -> dict[str, Any]:
        documents = {
            path.name: path.read_text("utf-8-sig", errors="replace")
            for path in checkpoint.files()
            if path.name in sources.DOCUMENTS
        }
        return {**_summary_of(onnx(), name), "documents": documents}

    onnx = _conversion(digest, convert)
    summary = cache.memo(cache.key(digest, "summary"), describe)
    return Graph(name, "checkpoint", digest, summary, onnx, files, summary["documents"])


def _conversion(digest: str, convert: Callable[[], "Draft"]) -> Callable[[], Path | bytes]:
    """Put off converting, and even checking the cached conversion, until it is asked for."""
    made: list[Path | bytes] = []

    def onnx() -> Path | bytes:
        if not made or (isinstance(made[-1], Path) and not made[-1].exists()):
            folder = cache.fetch(
                cache.key(digest), lambda folder: convert().save(folder / "model.onnx")
            )
            made.append(folder / "model.onnx" if folder else convert().serialized())
        return made[-1]

    return onnx


def _summary_of(onnx: Path | bytes, name: str) -> dict[str, Any]:
    from infer_cli.formats import onnx_file, summary

    return summary.summarize(onnx_file.read_structure(onnx, name))


class _Watch:
    """Hashes files, and later confirms that they are still the ones that were hashed."""

    def __init__(self) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}

    def digest(self, paths: Iterable[Path]) -> str:
        stamps = {path: self._stamp(path) for path in paths}
        self._stamps |= stamps
        return cache.digest(*map(cache.file_digest, stamps))

    def verified(self, result: Path) -> Path:
        for path, stamp in self._stamps.items():
            if self._stamp(path) != stamp:
                raise ModelError(f"{path} has changed since it was loaded", hint="load it again")
        return result

    @staticmethod
    def _stamp(path: Path) -> tuple[int, ...] | None:
        stamp = stamp_of(path)
        return stamp and (stamp.size, stamp.modified_ns, stamp.inode)
