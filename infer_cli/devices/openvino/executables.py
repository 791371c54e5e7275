"""Running what OpenVINO has compiled."""

import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from infer_cli.devices.interface import Executable, Tensors, Timing
from infer_cli.devices.openvino.library import error_text, openvino
from infer_cli.devices.openvino.reading import Shapes, input_names
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph

_MAX_FIXED_SHAPES = 4
_INT32 = np.iinfo(np.int32)


class CompiledModel(Executable):
    """One compiled model. `blob` is the memory that it was imported from, which it still reads."""

    def __init__(self, graph: Graph, compiled: Any, profile: bool, blob: object = None) -> None:
        self._compiled, self._blob, self._profile = compiled, blob, profile
        self._idle_requests: list[Any] = []  # Never more than there have been callers at once.
        self._input_names = input_names(graph, compiled.inputs)
        self._output_names = [tensor.name for tensor in graph.outputs]
        integers = (tensor for tensor in graph.inputs if tensor.dtype.kind in "iu")
        self._wide_integers = [t.name for t in integers if not np.can_cast(t.dtype, np.int32)]
        self._profiles: list[list[Timing]] = []

    def run(self, inputs: Tensors) -> Tensors:
        compiled, _blob = self._compiled, self._blob  # Another thread may close the model.
        if compiled is None:
            raise DeviceError("the model is closed", "closed")
        for name in self._wide_integers:
            _require_32_bits(name, inputs)
        try:
            try:
                request = self._idle_requests.pop()
            except IndexError:
                request = compiled.create_infer_request()
            outputs = request.infer([inputs[name] for name in self._input_names], share_inputs=True)
        except (RuntimeError, MemoryError) as error:
            reason = error_text(error)
            out_of_memory = re.search("(?i)failed to allocate|out of memory|bad_alloc", reason)
            kind = "out_of_memory" if out_of_memory else "failed"
            raise DeviceError(f"the model failed while running: {reason}", kind) from error
        if self._profile:
            self._profiles.append(_mean_timings(request))
        self._idle_requests.append(request)
        return dict(zip(self._output_names, outputs.to_tuple(), strict=True))

    def timings(self) -> list[Timing]:
        # The last profile holds the means over all runs, so it stands for each of them.
        return self._profiles[-1] * len(self._profiles) if self._profiles else []

    def close(self) -> None:
        self._idle_requests.clear()
        self._compiled = self._blob = None


def _require_32_bits(name: str, inputs: Tensors) -> None:
    if (
        inputs[name].size
        and not _INT32.min <= inputs[name].min() <= inputs[name].max() <= _INT32.max
    ):
        message = f"input {name} holds values that do not fit in OpenVINO's 32-bit integers"
        raise DeviceError(message, "invalid_input", hint="use --device cpu")


def _mean_timings(request: Any) -> list[Timing]:
    not_run = openvino.ProfilingInfo.Status.OPTIMIZED_OUT
    nodes = (node for node in request.profiling_info if node.status != not_run)
    timings = [Timing(node.node_type, node.real_time.total_seconds()) for node in nodes]
    return [timing for timing in timings if timing.operator not in ("Parameter", "Result", "Const")]


class DynamicModel(Executable):
    """A graph whose input sizes vary. `build` compiles it for some shapes.

    A model that is compiled for fixed shapes runs faster, but compiling takes as long as many runs.
    So the first few shapes each get a model, and all later ones share a model with dynamic shapes.
    """

    def __init__(self, graph: Graph, build: Callable[[Shapes], Executable]) -> None:
        self._inputs, self._build = graph.inputs, build
        self._lock = threading.Lock()
        self._models: dict[Shapes, Executable] = {}
        self._shared: dict[Shapes, Executable | None] = {}

    def run(self, inputs: Tensors) -> Tensors:
        shapes = tuple([inputs[tensor.name].shape for tensor in self._inputs])
        return (self._models.get(shapes) or self._model_for(shapes)).run(inputs)

    def _model_for(self, shapes: Shapes) -> Executable:
        with self._lock:
            if shapes not in self._models and len(self._models) >= _MAX_FIXED_SHAPES:
                if shared := self._shared_model(shapes):
                    return shared
                del self._models[next(iter(self._models))]  # Not closed, as it may be running.
            if shapes not in self._models:
                self._models[shapes] = self._build(shapes)
            return self._models[shapes]

    def _shared_model(self, shapes: Shapes) -> Executable | None:
        """Return the model with dynamic shapes of these ranks, or None if it does not compile."""
        declared = (t.shape or [None] * len(s) for t, s in zip(self._inputs, shapes))
        key = tuple(tuple(size or -1 for size in shape) for shape in declared)
        if key not in self._shared:
            try:
                self._shared[key] = self._build(key)
            except DeviceError:
                self._shared[key] = None
        return self._shared[key]

    def _all_models(self) -> list[Executable]:
        return [*self._models.values(), *filter(None, self._shared.values())]

    def timings(self) -> list[Timing]:
        return [timing for model in self._all_models() for timing in model.timings() or ()]

    def close(self) -> None:
        with self._lock:
            for model in self._all_models():
                model.close()
            self._models, self._shared = {}, {}
