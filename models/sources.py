"""What `-m` means: a file, a folder, a card or a hub repository."""

import os
import re
from collections.abc import Callable, Collection
from functools import cache as once
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from infer_cli.errors import ModelError
from infer_cli.support import cache

DEFAULT = "resnet50"
DOCUMENTS = ("config.json", "preprocessor_config.json")

_GRAPH_SUFFIXES = (".onnx", ".mindir")
_USUAL_GRAPHS = ["model.onnx", "onnx/model.onnx"]
_HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:/([^@]+))?(?:@(.+))?")
_SIDE_SUFFIXES = (".json", ".txt", ".yaml", ".yml", ".csv", ".names")


class Checkpoint(NamedTuple):
    """Safetensors weights with their configuration."""

    files: Callable[[], list[Path]]
    """Downloads them if need be."""
    pinned: str | None = None
    """Names the content, so that a cached graph is found without the files."""


def cards() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_name("cards.toml").read_text())


def locate(name: str) -> Path | Checkpoint:
    """Find the graph file or the checkpoint that a name stands for."""
    if name.startswith("hf:"):
        return _on_hub(name)
    path = Path(name)
    if os.path.isfile(path):
        documents = [n for n in DOCUMENTS if path.with_name(n).is_file()]
        return _local(path.parent, [path.name, *documents])
    # A bare card name wins over a folder of that name, which can be written ./name.
    if card := cards().get(name):
        return _pinned(card["repo"], card["revision"], card["files"])
    if name and os.path.isdir(path):
        inner = (*path.glob("*"), *path.glob("onnx/*"))
        listing = [p.relative_to(path).as_posix() for p in inner if p.is_file()]
        return _local(path, _choose(name, [n for n in listing if not n.startswith(".")]))
    if name and os.path.exists(path):
        raise ModelError(f"{name} is not a regular file", hint="save the model to a file first")
    from difflib import get_close_matches

    if nearest := get_close_matches(name, cards(), n=1) if not path.suffix else None:
        hint = f"did you mean {nearest[0]!r}?"
    elif _HUB_NAME.fullmatch(f"hf:{name}") and path.suffix not in _GRAPH_SUFFIXES:
        hint = f"for a hub repository, write hf:{name}"
    else:
        hint = f"give a file, a folder, hf:ORG/REPO, or one of {', '.join(cards())}"
    raise ModelError(f"there is no model named {name!r}: no such file, folder or card", hint=hint)


def _local(folder: Path, names: list[str]) -> Path | Checkpoint:
    if names[0].endswith(".safetensors"):
        return Checkpoint(lambda: [folder / name for name in names])
    return folder / names[0]


def _pinned(repo: str, commit: str, names: list[str]) -> Checkpoint:
    @once
    def files() -> list[Path]:
        from infer_cli.models import hub

        folder = hub.download(repo, commit, names)
        return [folder / name for name in names]

    return Checkpoint(files, f"{repo}@{commit}:{','.join(sorted(names))}")


def _choose(name: str, listing: Collection[str]) -> list[str]:
    """Pick a model from a folder's files. Its weights or its graph come first."""
    graphs = sorted(n for n in listing if n.lower().endswith(_GRAPH_SUFFIXES))
    graphs = [n for n in _USUAL_GRAPHS if n in graphs][:1] or graphs
    weights = sorted(n for n in listing if re.fullmatch(r"[^/]*\.safetensors", n))
    weights = [n for n in weights if re.fullmatch(r"model(-\d+-of-\d+)?\.\w+", n)] or weights
    # A graph runs whatever its architecture, so it is the safer choice beside a checkpoint.
    if len(graphs) == 1:
        return graphs
    if weights and "config.json" in listing:
        return [*weights, *(n for n in DOCUMENTS if n in listing)]
    if graphs:
        raise ModelError(
            f"{name} holds several models: {', '.join(graphs)}",
            hint=f"name one, as in {name.rstrip('/')}/{graphs[0]}",
        )
    if any(n.endswith((".bin", ".pth", ".pt")) for n in listing) and "config.json" in listing:
        raise ModelError(
            f"{name} has only pickled weights, which are unsafe to load and need PyTorch",
            hint="save it again as model.safetensors, or export it to ONNX",
        )
    raise ModelError(
        f"there is no model in {name}",
        hint="it needs an .onnx or .mindir file, or config.json with model.safetensors",
    )


def _on_hub(name: str) -> Path | Checkpoint:
    if not (match := _HUB_NAME.fullmatch(name.rstrip("/"))):
        raise ModelError(f"{name} is not a hub name", hint="write hf:ORG/REPO[/FILE][@REVISION]")
    repo, file, revision = match.groups()
    key = cache.digest("hub", name)
    known = cache.recall(key)
    # A branch or tag that the user names is looked up each time. Anything else stays as cached.
    moves = revision is not None and not re.fullmatch("[0-9a-f]{40}", revision)
    if known is None or moves:
        from infer_cli.models import hub

        commit, listing = hub.list_files(repo, revision)
        known = {"commit": commit, "names": _wanted(name, file, listing), "listing": listing}
    names = known["names"]
    if names[0].endswith(".safetensors"):
        found: Path | Checkpoint = _pinned(repo, known["commit"], names)
    else:
        if "folder" not in known or not all(Path(known["folder"], n).exists() for n in names):
            _download_graph(repo, known)
        found = Path(known["folder"], names[0])
    if known != cache.recall(key):
        cache.remember(key, known)
    return found


def _wanted(name: str, file: str | None, listing: list[str]) -> list[str]:
    if file is None:
        names = _choose(name, listing)
    elif file not in listing:
        models = [n for n in listing if n.endswith((*_GRAPH_SUFFIXES, ".safetensors"))]
        raise ModelError(f"there is no {name}", hint=f"it has {', '.join(models) or 'no model'}")
    else:
        names = [file, *(n for n in DOCUMENTS if n in listing and file.endswith(".safetensors"))]
    if names[0].endswith(".safetensors"):
        return names
    near = (PurePosixPath(names[0]).parent, PurePosixPath())
    describes = re.compile("config|label|class|synset|infer|deploy", re.IGNORECASE)
    return names + [
        str(path)
        for path in map(PurePosixPath, listing)
        if path.parent in near and path.suffix in _SIDE_SUFFIXES and describes.search(path.name)
    ]


def _download_graph(repo: str, known: dict[str, Any]) -> None:
    """Download a graph file, then the weight files that it turns out to name."""
    from infer_cli.formats import onnx_file, sniff
    from infer_cli.models import hub

    names = known["names"]
    main = PurePosixPath(names[0])
    path = hub.download(repo, known["commit"], names) / main
    if sniff.model_format(path) == "onnx":
        tensors = onnx_file.external_tensors(onnx_file.read_structure(path, str(main)))
        weights = {str(main.parent / span.location) for _, span in tensors}
    else:
        variables = str(main).removesuffix("graph.mindir") + "variables/"
        weights = {n for n in known["listing"] if n.startswith(variables)}
    names += sorted(weights.intersection(known["listing"]).difference(names))
    known["folder"] = str(hub.download(repo, known["commit"], names))
