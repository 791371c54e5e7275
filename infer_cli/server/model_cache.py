"""The models that clients name, loaded once and again whenever their files change."""

import json
import os
import threading
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from infer_cli.formats.graph import Graph
from infer_cli.models.loading import load
from infer_cli.models.locating import cards
from infer_cli.preprocess.builtin import RECIPES
from infer_cli.runners.local import Local
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.notes import collecting, note

_MOST_KEPT = 32

T = TypeVar("T")


class Opened(NamedTuple):
    spec: Spec
    facts: bytes
    """As JSON."""
    identity: str
    """Of all that decides a result."""


class Shelf:
    def __init__(self) -> None:
        self._graphs, self._tasks = _Watched[Graph](), _Watched[Opened]()
        self._cards = cards()
        self._loading = threading.Semaphore(2)  # A first load takes some times the model's size.

    def open(self, name: str, folder: str, key: bytes | None, choices: Choices) -> Opened:
        """Names are taken as the client, working in `folder`, would take them."""
        path = os.path.join(folder, name)
        if name and (os.path.isfile(path) or (os.path.exists(path) and name not in self._cards)):
            name = path
        elif name not in self._cards and not name.startswith("hf:") and os.path.lexists(name):
            name = path  # Never a file of that name in the service's own folder.
        recipe, labels = choices.recipe, choices.labels
        if isinstance(recipe, str) and recipe not in RECIPES:
            is_file = os.path.exists(path := os.path.join(folder, recipe)) or path.endswith(".toml")
            recipe = path if is_file else recipe
        labels = os.path.join(folder, labels) if isinstance(labels, str) else labels
        choices = choices._replace(recipe=recipe, labels=labels)

        def make_graph() -> tuple[Graph, list[Any]]:
            with self._loading:
                return (graph := load(name, key=key)), [*graph.files]

        def make_task() -> tuple[Opened, list[Any]]:
            graph = self._graphs.get(None if key else name, [name], make_graph)
            facts = Local(spec := Spec(graph, choices)).facts
            identity = cache.digest(json.dumps([facts._replace(files=[]), choices.max_pixels]))
            # A new file beside the model can bring labels or a recipe, and changes its folder.
            beside = [Path(file).parent for file in facts.files[:1]]
            opened = Opened(spec, json.dumps(facts._asdict()).encode(), identity)
            return opened, [*facts.files, *beside, *(p.parent for p in beside if p.name == "onnx")]

        named = [name, *(path for path in (recipe, labels) if isinstance(path, str))]
        # What was decrypted is loaded for each client, and goes when that does.
        return self._tasks.get(None if key else (name, json.dumps(choices)), named, make_task)


class _Watched(Generic[T]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[T, dict[Any, object], list[str]]] = {}

    def get(self, key: Hashable, named: list[str], make: Callable[[], tuple[T, list[Any]]]) -> T:
        """`make` gives the value and the files that it was made from, beyond those `named`."""
        with self._lock:
            kept = self._kept.pop(key, None)
        if not kept or kept[1] != _stamps(kept[1]):
            before = _stamps(named)
            with collecting() as notes:
                value, files = make()
            kept = value, _stamps(files) | before, notes
        with self._lock:
            self._kept[key] = kept
            for old in [None, *list(self._kept)[:-_MOST_KEPT]]:
                self._kept.pop(old, None)
        for text in kept[2]:
            note(text)
        return kept[0]


def _stamps(paths: Iterable[Any]) -> dict[Any, object]:
    def stamp(path: Any) -> object:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        # Copying can keep a file's time of modification, but never that of its last change.
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    return {path: stamp(path) for path in paths}
