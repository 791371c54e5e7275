"""Running a graph with dynamic inputs on a device that takes only fixed shapes."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache as once

from infer_cli.devices.interface import Executable, Tensors, Timing
from infer_cli.formats.graph import Graph
from infer_cli.support import cache

_MOST_KEPT = 8


def is_dynamic(graph: Graph) -> bool:
    return any(tensor.shape is None or None in tensor.shape for tensor in graph.inputs)


class PerShape(Executable):
    """Prepares the graph anew for each set of shapes, and keeps the latest few."""

    def __init__(self, graph: Graph, prepare: Callable[[Graph], Executable]) -> None:
        self._graph, self._prepare = graph, prepare
        self._lock = threading.Lock()
        self._prepared: dict[object, Executable] = {}
        self._users: dict[object, int] = {}

    def run(self, inputs: Tensors) -> Tensors:
        shapes = {name: array.shape for name, array in inputs.items()}
        key = tuple(sorted(shapes.items()))
        with self._lock:
            found = self._prepared.pop(key, None) or self._prepare(fixed(self._graph, shapes))
            self._prepared[key] = found
            self._users[key] = self._users.get(key, 0) + 1
            for old in list(self._prepared)[:-_MOST_KEPT]:
                if not self._users[old]:
                    self._prepared.pop(old).close()
                    del self._users[old]
        try:
            return found.run(inputs)
        finally:
            with self._lock:
                self._users[key] -= 1

    def close(self) -> None:
        while self._prepared:
            self._prepared.popitem()[1].close()

    def timings(self) -> list[Timing] | None:
        each = [executable.timings() for executable in self._prepared.values()]
        return None if None in each else [timing for some in each for timing in some or ()]


def fixed(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    """The same graph, for inputs of just these shapes."""

    @once
    def serialized() -> bytes:
        model = graph.to_onnx()
        for value in model.graph.input:
            if value.name in shapes:
                shape = value.type.tensor_type.shape
                shape.ClearField("dim")
                for size in shapes[value.name]:
                    shape.dim.add(dim_value=size)
        data: bytes = model.SerializeToString()
        return data

    digest = cache.digest(graph.digest, repr(sorted(shapes.items())))
    inputs = [entry | {"shape": shapes[entry["name"]]} for entry in graph.summary["inputs"]]
    summary = {**graph.summary, "inputs": inputs}
    return replace(graph, digest=digest, summary=summary, onnx_source=serialized)
