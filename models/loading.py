"""`load`: from what a user names to a Graph."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.errors import ModelError
from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.external_data import MissingWeights
from infer_cli.formats.folders import MODEL_CONFIG, ModelPlace
from infer_cli.formats.graph import Graph
from infer_cli.formats.mindir.split import variables_folder
from infer_cli.formats.table import load_file
from infer_cli.models import DEFAULT_MODEL
from infer_cli.models.folder_contents import CONFIG_FILES
from infer_cli.models.locating import open_model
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
        return open_model(name, partial(_load_from, name, key))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or name}: {error.strerror}") from error


def _load_from(name: str, key: bytes | None, place: ModelPlace) -> Graph:
    graph = _load_checkpoint(name, place) if place.is_checkpoint else _load_graph(name, place, key)
    return replace(graph, place=place)


def _load_graph(name: str, place: ModelPlace, key: bytes | None) -> Graph:
    """Load a graph file, with any files of weights that it turns out to name."""
    folder, (main,) = place
    variables = variables_folder(main)  # Early MindIR exports do not name the files in this.
    names = [main, *(f"{variables}/{file}" for file in folder.child(variables).file_names())]
    try:
        return load_file(name, folder.fetch(names)[0], key)
    except MissingWeights as error:
        names += filter(folder.has, error.locations)
    return load_file(name, folder.fetch(names)[0], key)


def _load_checkpoint(name: str, place: ModelPlace) -> Graph:
    folder, weights = place
    # A config from a folder above gives the network. Its labels and recipe count for less than
    # those beside the weights, so they are not among the graph's own documents.
    own_configs = [*filter(folder.has, CONFIG_FILES)]
    if not (described := folder.nearest_with_config()):
        hint = "put its config.json beside it"
        raise ModelError(f"{name} holds weights without their network", hint=hint)

    def config() -> Path:
        return described.fetch([MODEL_CONFIG])[0]

    def to_draft() -> "Draft":
        from infer_cli.models.build import build

        return build(name, config(), lambda: folder.fetch(weights))

    def read_configs() -> dict[str, str]:
        paths = folder.fetch(own_configs)
        return {path.name: path.read_text("utf-8-sig", errors="replace") for path in paths}

    files = ModelFiles()
    content = folder.content_id(weights)
    if content is None:
        inherited = [] if described == folder else [config()]
        content = files.add([*folder.fetch([*weights, *own_configs]), *inherited])
    # What a cache holds of a commit can grow, and the conversion is then made again.
    key = cache.digest(content, *own_configs)
    graph = converted_graph(name, "checkpoint", files, key, to_draft, read_configs)
    return replace(graph, digest=cache.digest(content))
