"""Which of a folder's files make the model. The rules are the same on disk and on the hub."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from infer_cli.errors import ModelError
from infer_cli.formats.folders import MODEL_CONFIG, Folder, ModelPlace
from infer_cli.formats.table import LAST_SUFFIXES, SUFFIXES, refuse_by_name
from infer_cli.models.torch_files import HUB_PICKLES, PICKLE_SUFFIXES
from infer_cli.support.notes import note

PROCESSOR_CONFIG = "preprocessor_config.json"
CONFIG_FILES = (MODEL_CONFIG, PROCESSOR_CONFIG)
MODEL_SUFFIXES = (*SUFFIXES, ".safetensors", "pytorch_model.bin", *PICKLE_SUFFIXES)

_USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")
_SHARD_NUMBER = re.compile(
    r"-\d+(?=-of-\d+\.safetensors$)|(?<=^pytorch_model)-\d+(?=-of-\d+\.bin$)"
)
_SIDECAR_WORDS = re.compile("config|label|class|synset|infer|deploy|tags|metadata", re.IGNORECASE)
_SIDECAR_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".names", ".labels")


def named_model(folder: Folder, name: str) -> ModelPlace:
    """Return the model that a file stands for. One shard of a checkpoint stands for them all."""
    if not _SHARD_NUMBER.search(name):
        return ModelPlace(folder, [name])
    return ModelPlace(folder, [n for n in folder.file_names() if _whole(n) == _whole(name)])


def model_in(name: str, folder: Folder) -> ModelPlace:
    """Choose the model of a folder, and say which was taken if there are others."""
    files = _visible(folder) + [f"onnx/{file}" for file in _visible(folder.child("onnx"))]
    graphs = sorted(n for n in files if n.lower().endswith(SUFFIXES))
    weights = [n for n in files if re.fullmatch(r"[^/]*\.safetensors", n)]
    others = [n for n in graphs if not n.lower().endswith(LAST_SUFFIXES)]
    if others or (weights and folder.nearest_with_config()):
        graphs = others
    usual_graphs = [n for n in _USUAL_GRAPHS if n in graphs]
    # A graph runs whatever its architecture, so it is the safer choice beside a checkpoint.
    if usual_graphs or len(graphs) == 1:
        chosen = (usual_graphs or graphs)[:1]
    elif weights and folder.nearest_with_config() and (MODEL_CONFIG in files or not graphs):
        chosen = [n for n in weights if re.fullmatch(r"model(-\d+-of-\d+)?\.\w+", n)] or weights
    elif graphs:
        hint = f"name one, as in {folder.address(graphs[0])}"
        raise ModelError(f"{name} holds several models: {', '.join(graphs)}", hint=hint)
    else:
        chosen = weights = _other_weights(name, folder, files, weights)
    _announce(name, folder, chosen, [n for n in (*weights, *graphs) if n not in chosen])
    inner = chosen[0].startswith("onnx/")
    names = [PurePosixPath(n).name for n in chosen]
    return ModelPlace(folder.child("onnx") if inner else folder, names)


def likely_sidecars(files: Iterable[str], model: str) -> list[str]:
    """Return those of some files whose names suggest a recipe or labels for the file `model`."""

    def is_likely(path: PurePosixPath) -> bool:
        if path.suffix.lower() not in _SIDECAR_SUFFIXES:
            return path.suffix.lower() in (".yml", ".yaml")
        return path.stem == PurePosixPath(model).stem or bool(_SIDECAR_WORDS.search(path.name))

    return [file for file in files if is_likely(PurePosixPath(file))]


def _visible(folder: Folder) -> list[str]:
    return [name for name in folder.file_names() if not name.startswith(".")]


def _whole(name: str) -> str:
    """Return a name that all the shards of one checkpoint share."""
    return _SHARD_NUMBER.sub("", name)


def _announce(name: str, folder: Folder, chosen: Sequence[str], others: Sequence[str]) -> None:
    if len({*map(_whole, chosen)}) > 1:
        merged = f"{', '.join(chosen)} are read as one checkpoint, in which later files win"
        note(f"in {name}, {merged}; to use one alone, name it, as in {folder.address(chosen[0])}")
    if others:
        listed = ", ".join(others[:3]) + (f" or {len(others) - 3} more" if others[3:] else "")
        remedy = f"to use another, name it, as in {folder.address(others[0])}"
        note(f"using {chosen[0]} from {name}, not {listed}; {remedy}")


def _other_weights(name: str, folder: Folder, files: list[str], bare: list[str]) -> list[str]:
    """Choose among safetensors that have no config, or else among pickles."""
    pickles = [n for n in files if n.lower().endswith(PICKLE_SUFFIXES)]
    weights = bare or [*filter(HUB_PICKLES.fullmatch, files)] or pickles
    if len({*map(_whole, weights)}) > 1:
        hint = f"name one, as in {folder.address(weights[0])}"
        raise ModelError(f"{name} holds several checkpoints: {', '.join(weights)}", hint=hint)
    if weights:
        return weights
    for file in files:
        refuse_by_name(file, folder.address(file))
    hint = f"it needs an {' or '.join(SUFFIXES)} file, or config.json with model.safetensors"
    raise ModelError(f"there is no model in {name}", hint=hint)
