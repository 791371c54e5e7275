"""Loading an ONNX model, which needs no conversion, from a file or from memory."""

from pathlib import Path

from infer_cli.formats.caching import ModelFiles, read_summary
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE, check_length, weights_files
from infer_cli.formats.graph import Graph
from infer_cli.support import cache

OLDEST_OPSET = 7  # onnxruntime lacks most operators' earlier versions.


def load(name: str, path: Path, key: bytes | None) -> Graph:
    files = ModelFiles()
    main_digest = files.add([path])

    def checked_path() -> Path:
        files.check_unchanged()
        return path

    summary = cache.memo(cache.key(main_digest, "file"), lambda: read_summary(checked_path(), name))
    weights = weights_files(path, summary["external_files"])
    for file, length in zip(weights, summary["external_files"].values()):
        check_length(file, length)
    digest = cache.digest(main_digest, files.add(weights))

    def as_stored() -> Path | bytes:
        # onnxruntime refuses weights that a symlink takes elsewhere, and misses those whose path
        # was written on Windows. So bring those in ourselves.
        folder = path.parent.resolve()
        linked = any(not file.resolve().is_relative_to(folder) for file in weights)
        backslashed = any("\\" in location for location in summary["external_files"])
        if not (linked or backslashed) or summary["weight_bytes"] > LARGEST_SINGLE_FILE:
            return checked_path()
        from infer_cli.formats.onnx_file import read_whole

        return bytes(read_whole(checked_path()).SerializeToString())

    def onnx_source() -> Path | bytes:
        if (summary["opset"] or OLDEST_OPSET) >= OLDEST_OPSET:
            return as_stored()
        from infer_cli.formats.old_opsets import for_onnxruntime

        return for_onnxruntime(as_stored(), OLDEST_OPSET)

    return Graph(name, "onnx", digest, summary, onnx_source, (path, *weights))


def from_memory(name: str, data: bytes) -> Graph:
    """Load serialized ONNX that has no file. Nothing made from the graph is cached."""
    summary = read_summary(data, name)
    return Graph(name, "onnx", cache.digest(data), summary, lambda: data, secret=True)
