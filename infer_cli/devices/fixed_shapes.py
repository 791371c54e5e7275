"""Running a graph with dynamic inputs on a device that takes only fixed shapes."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from infer_cli.devices.interface import Executable, Tensors, Timing
from infer_cli.formats.graph import Graph
from infer_cli.support import cache

_MAX_EXECUTABLES = 8


def is_dynamic(graph: Graph) -> bool:
    return any(tensor.shape is None or None in tensor.shape for tensor in graph.inputs)


class PerShapeExecutable(Executable):
    """Prepares the graph anew for each set of shapes, and keeps the most recently used few."""

    def __init__(self, graph: Graph, prepare: Callable[[Graph], Executable]) -> None:
        self._graph, self._prepare = graph, prepare
        self._lock = threading.Lock()
        self._prepared: dict[object, Executable] = {}
        self._running = Counter[object]()

    def run(self, inputs: Tensors) -> Tensors:
        shapes = {name: array.shape for name, array in inputs.items()}
        key = tuple(sorted(shapes.items()))
        with self._lock:
            known = self._prepared.pop(key, None)
            executable = known or self._prepare(_with_shapes(self._graph, shapes))
            self._prepared[key] = executable  # The most recently used comes last.
            self._running[key] += 1
            for old in list(self._prepared)[:-_MAX_EXECUTABLES]:
                if not self._running[old]:
                    self._prepared.pop(old).close()
                    del self._running[old]
        try:
            return executable.run(inputs)
        finally:
            with self._lock:
                self._running[key] -= 1

    def close(self) -> None:
        while self._prepared:
            self._prepared.popitem()[1].close()

    def timings(self) -> list[Timing] | None:
        lists = [executable.timings() for executable in self._prepared.values()]
        return None if None in lists else [timing for timings in lists for timing in timings or ()]


def _with_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    """Return a copy of the graph whose inputs have these fixed shapes."""

    @functools.cache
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
