"""`load`: from what a user names to a Graph."""

import os
from typing import TYPE_CHECKING

from infer_cli.errors import ModelError
from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.graph import Graph
from infer_cli.formats.table import load_file
from infer_cli.models import DEFAULT_MODEL
from infer_cli.models.locating import CONFIG_FILES, Checkpoint, locate
from infer_cli.support import cache

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft


def load(model: str | os.PathLike[str] = DEFAULT_MODEL, *, key: bytes | None = None) -> Graph:
    """Load an ONNX or MindIR file, a model folder, a named model, or `hf:ORG/REPO[/FILE]`.

    `key` opens an encrypted MindIR export.
    """
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model is given by its name or path, not as {type(model).__name__}")
    name = os.fspath(model)
    try:
        located = locate(name)
        if isinstance(located, Checkpoint):
            return _load_checkpoint(name, located)
        return load_file(name, located, key)
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or name}: {error.strerror}") from error


def _load_checkpoint(name: str, checkpoint: Checkpoint) -> Graph:
    def to_draft() -> "Draft":
        from infer_cli.models.build import build

        return build(name, checkpoint.files())

    def read_configs() -> dict[str, str]:
        paths = (path for path in checkpoint.files() if path.name in CONFIG_FILES)
        return {path.name: path.read_text("utf-8-sig", errors="replace") for path in paths}

    files = ModelFiles()
    digest = cache.digest(checkpoint.pin or files.add(checkpoint.files()))
    return converted_graph(name, "checkpoint", files, digest, to_draft, read_configs)
