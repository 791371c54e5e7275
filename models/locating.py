"""What `-m` means: a file, a folder, a card or a hub repository."""

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from infer_cli.errors import ModelError
from infer_cli.formats.table import ONNX, SUFFIXES, detect
from infer_cli.support import cache

CONFIG_FILES = ("config.json", "preprocessor_config.json")

_USUAL_GRAPHS = ["model.onnx", "onnx/model.onnx"]
_HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:/([^@]+))?(?:@(.+))?")


class Checkpoint(NamedTuple):
    """Safetensors weights with their configuration."""

    files: Callable[[], list[Path]]  # Downloads the files if need be.
    pin: str | None = None  # Identifies the content, so that a cached graph needs no files.


def cards() -> dict[str, Any]:
    """Return the models that `-m` knows by name, from cards.toml."""
    import tomllib

    return tomllib.loads(Path(__file__).with_name("cards.toml").read_text())


def locate(name: str) -> Path | Checkpoint:
    """Find the graph file or the checkpoint that a name stands for."""
    if name.startswith("hf:"):
        return _locate_on_hub(name)
    path = Path(name)
    if os.path.isfile(path):
        configs = [n for n in CONFIG_FILES if path.with_name(n).is_file()]
        return _local(path.parent, [path.name, *configs])
    # A bare card name wins over a folder of that name, which can be written ./name.
    if card := cards().get(name):
        return _pinned_checkpoint(card["repo"], card["revision"], card["files"])
    if name and os.path.isdir(path):
        inner = (*path.glob("*"), *path.glob("onnx/*"))
        listing = [p.relative_to(path).as_posix() for p in inner if p.is_file()]
        return _local(path, _choose_model(name, [n for n in listing if not n.startswith(".")]))
    if name and os.path.exists(path):
        raise ModelError(f"{name} is not a regular file", hint="save the model to a file first")
    from difflib import get_close_matches

    if nearest := get_close_matches(name, cards(), n=1) if not path.suffix else None:
        hint = f"did you mean {nearest[0]!r}?"
    elif _HUB_NAME.fullmatch(f"hf:{name}") and path.suffix not in SUFFIXES:
        hint = f"for a hub repository, write hf:{name}"
    else:
        hint = f"give a file, a folder, hf:ORG/REPO, or one of {', '.join(cards())}"
    raise ModelError(f"there is no model named {name!r}: no such file, folder or card", hint=hint)


def _local(folder: Path, names: list[str]) -> Path | Checkpoint:
    if names[0].endswith(".safetensors"):
        return Checkpoint(lambda: [folder / name for name in names])
    return folder / names[0]


def _pinned_checkpoint(repo: str, commit: str, names: list[str]) -> Checkpoint:
    @functools.cache
    def files() -> list[Path]:
        from infer_cli.models import hub

        folder = hub.download(repo, commit, names)
        return [folder / name for name in names]

    return Checkpoint(files, f"{repo}@{commit}:{','.join(sorted(names))}")


def _choose_model(name: str, listing: Collection[str]) -> list[str]:
    """Return the files of the model in a folder's listing, with its graph or weights first."""
    graphs = sorted(n for n in listing if n.lower().endswith(SUFFIXES))
    graphs = [n for n in _USUAL_GRAPHS if n in graphs][:1] or graphs
    weights = sorted(n for n in listing if re.fullmatch(r"[^/]*\.safetensors", n))
    weights = [n for n in weights if re.fullmatch(r"model(-\d+-of-\d+)?\.\w+", n)] or weights
    # A graph runs whatever its architecture, so it is the safer choice beside a checkpoint.
    if len(graphs) == 1:
        return graphs
    if weights and "config.json" in listing:
        return [*weights, *(n for n in CONFIG_FILES if n in listing)]
    if graphs:
        hint = f"name one, as in {name.rstrip('/')}/{graphs[0]}"
        raise ModelError(f"{name} holds several models: {', '.join(graphs)}", hint=hint)
    if any(n.endswith((".bin", ".pth", ".pt")) for n in listing) and "config.json" in listing:
        message = f"{name} has only pickled weights, which are unsafe to load and need PyTorch"
        raise ModelError(message, hint="save it again as model.safetensors, or export it to ONNX")
    hint = f"it needs an {' or '.join(SUFFIXES)} file, or config.json with model.safetensors"
    raise ModelError(f"there is no model in {name}", hint=hint)


def _locate_on_hub(name: str) -> Path | Checkpoint:
    if not (match := _HUB_NAME.fullmatch(name.rstrip("/"))):
        raise ModelError(f"{name} is not a hub name", hint="write hf:ORG/REPO[/FILE][@REVISION]")
    repo, file, revision = match.groups()
    key = cache.digest("hub", name)
    record = cache.recall(key)  # The commit and the files that the name stood for last time.
    # A branch or tag that the user names is looked up each time. Anything else stays as cached.
    may_move = revision is not None and not re.fullmatch("[0-9a-f]{40}", revision)
    if record is None or may_move:
        from infer_cli.models import hub

        commit, listing = hub.list_files(repo, revision)
        names = _files_to_download(name, file, listing)
        record = {"commit": commit, "names": names, "listing": listing}
    names = record["names"]
    if names[0].endswith(".safetensors"):
        located: Path | Checkpoint = _pinned_checkpoint(repo, record["commit"], names)
    else:
        if "folder" not in record or not all(Path(record["folder"], n).exists() for n in names):
            _download_graph(repo, record)
        located = Path(record["folder"], names[0])
    if record != cache.recall(key):
        cache.remember(key, record)
    return located


def _files_to_download(name: str, file: str | None, listing: list[str]) -> list[str]:
    """Return the model's files in a repository, then those that may hold its recipe or labels."""
    if file is None:
        names = _choose_model(name, listing)
    elif file not in listing:
        models = [n for n in listing if n.endswith((*SUFFIXES, ".safetensors"))]
        raise ModelError(f"there is no {name}", hint=f"it has {', '.join(models) or 'no model'}")
    else:
        names = [file, *(n for n in CONFIG_FILES if n in listing and file.endswith(".safetensors"))]
    if names[0].endswith(".safetensors"):
        return names
    folders = (PurePosixPath(names[0]).parent, PurePosixPath())
    nearby = (path for path in map(PurePosixPath, listing) if path.parent in folders)
    return names + [str(path) for path in nearby if _is_sidecar(path)]


def _is_sidecar(path: PurePosixPath) -> bool:
    has_keyword = re.search("config|label|class|synset|infer|deploy", path.name, re.IGNORECASE)
    return bool(has_keyword) and path.suffix in (".json", ".txt", ".yaml", ".yml", ".csv", ".names")


def _download_graph(repo: str, record: dict[str, Any]) -> None:
    """Download a graph file, then the weight files that it turns out to name."""
    from infer_cli.formats import onnx_file
    from infer_cli.models import hub

    names = record["names"]
    main = PurePosixPath(names[0])
    path = hub.download(repo, record["commit"], names) / main
    if detect(path) is ONNX:
        tensors = onnx_file.external_tensors(onnx_file.read_structure(path, str(main)))
        weights = {str(main.parent / span.location) for _, span in tensors}
    else:  # A split MindIR export has a folder of weights. Other files match nothing.
        variables = str(main).removesuffix("graph.mindir") + "variables/"
        weights = {n for n in record["listing"] if n.startswith(variables)}
    names += sorted(weights.intersection(record["listing"]).difference(names))
    record["folder"] = str(hub.download(repo, record["commit"], names))
