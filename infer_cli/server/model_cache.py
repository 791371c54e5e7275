"""The models that clients name, loaded once, and again whenever one of their files changes."""

import json
import os
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from infer_cli.formats.graph import Graph
from infer_cli.models.cards import CARDS
from infer_cli.models.loading import load, load_backbone
from infer_cli.preprocess.builtin import RECIPES
from infer_cli.runners.starting import spec_info
from infer_cli.spec.options import EVERYDAY, ModelOptions
from infer_cli.spec.resolve import resolve
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.notes import collecting, note
from infer_cli.support.stamps import Stamp, stamp_of

_MOST_KEPT = 32

T = TypeVar("T")
Files = Iterable[str | Path]


class ResolvedModel(NamedTuple):
    spec: Spec
    info: bytes  # Its `SpecInfo`, as JSON.
    digest: str  # A hash of everything that decides a result.


class ModelCache:
    def __init__(self) -> None:
        self._graphs, self._specs = _UntilChanged[Graph](), _UntilChanged[ResolvedModel]()
        self._loading = threading.Semaphore(2)  # A first load takes several times the model's size.

    def resolve(self, options: ModelOptions, folder: str, key: bytes | None) -> ResolvedModel:
        """Resolve the options as a client that works in `folder` would."""
        options = self._as_seen_from(folder, options)
        name = str(options.model)

        def load_graph() -> tuple[Graph, Files]:
            with self._loading:
                read = load_backbone if options.needs_features else load
                return (graph := read(name, key=key, arch=options.arch)), graph.files

        def resolve_spec() -> tuple[ResolvedModel, Files]:
            graph_key = None if key else (name, options.arch, options.needs_features)
            graph = self._graphs.get(graph_key, [name], load_graph)
            info = spec_info(spec := resolve(replace(options, model=graph)))
            digest = cache.digest(json.dumps([info._replace(files=[]), options.max_pixels]))
            # A new file beside the model can bring labels or a recipe, and changes its folder.
            folders = [file.parent for file in spec.files[:1]]
            folders += [folder.parent for folder in folders if folder.name == "onnx"]
            # A client of an earlier release does not know the keys that have defaults.
            unset = info._field_defaults.items()
            values = dict(item for item in info._asdict().items() if item not in unset)
            model = ResolvedModel(spec, json.dumps(values).encode(), digest)
            return model, spec.files + folders

        # A decrypted model is loaded for each client, and is dropped when that client leaves.
        cache_key = None if key else json.dumps(astuple(options))
        return self._specs.get(cache_key, [name, *options.files], resolve_spec)

    def _as_seen_from(self, folder: str, options: ModelOptions) -> ModelOptions:
        """Make the client's relative paths absolute, and leave the names of cards and recipes."""
        name, recipe = str(options.model), options.recipe
        path = os.path.join(folder, name)
        if name and (os.path.isfile(path) or (os.path.exists(path) and name not in CARDS)):
            name = path
        elif name not in CARDS and not name.startswith("hf:") and os.path.lexists(name):
            name = path  # Never a file of that name in the service's own folder.
        if isinstance(recipe, str) and recipe not in RECIPES:
            is_file = os.path.exists(path := os.path.join(folder, recipe)) or path.endswith(".toml")
            recipe = path if is_file else recipe

        def placed(value: Any) -> Any:
            return os.path.join(folder, value) if isinstance(value, str) else value

        groups = options.groups if options.groups == EVERYDAY else placed(options.groups)
        files = {"labels": placed(options.labels), "classes_file": placed(options.classes_file)}
        return replace(options, model=name, recipe=recipe, groups=groups, **files)


class _StampedValue(NamedTuple, Generic[T]):
    value: T
    stamps: dict[str | Path, Stamp | None]
    notes: list[str]


class _UntilChanged(Generic[T]):
    """Keeps the latest values, each until one of the files that it was made from changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _StampedValue[T]] = {}

    def get(self, key: Hashable, files: Files, make: Callable[[], tuple[T, Files]]) -> T:
        """`make` returns the value, and any more files that it read. The key None is never kept.

        The notes that `make` gave are repeated for every caller.
        """
        with self._lock:
            entry = self._entries.pop(key, None)
        if not entry or entry.stamps != _stamps(entry.stamps):
            before = _stamps(files)
            with collecting() as notes:
                value, more_files = make()
            entry = _StampedValue(value, _stamps(more_files) | before, notes)
        with self._lock:
            self._entries[key] = entry
            for old in [None, *list(self._entries)[:-_MOST_KEPT]]:
                self._entries.pop(old, None)
        for text in entry.notes:
            note(text)
        return entry.value


def _stamps(files: Files) -> dict[str | Path, Stamp | None]:
    return {path: stamp_of(path) for path in files}
