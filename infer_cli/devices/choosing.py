"""Preparing a graph on the first device that can run it, by way of the model cache."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from infer_cli.devices import interface, registry
from infer_cli.devices.context import Context, DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Device, Executable, Tensors, Timing
from infer_cli.errors import DeviceError, ModelError
from infer_cli.formats.graph import Graph
from infer_cli.support import cache
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note

# Preparing a graph with fewer bytes of weights takes less time than looking it up.
_MIN_CACHED_BYTES = 1 << 20
_MAX_EXECUTABLES = 8


class PreparedGraph(NamedTuple):
    """A graph that is ready to run, and where."""

    executable: Executable
    device: str  # The device as the user named it.
    runs_on: str  # The same as `device`, or for the service, the device that it hosts.
    precision: str


def choose_device(
    graph: Graph, context: Context, streams: int, profile: bool = False
) -> PreparedGraph:
    """Prepare `graph` on the first of the context's devices that can run it."""
    failures: list[DeviceError] = []
    for info in registry.candidates(context.devices, context.precision, context.auto_takes_card):
        try:
            with registry.catching_driver_bugs(str(info)):
                device = registry.open_device(info)
                if info.kind not in registry.BUILT_IN:  # Built-in ones raise when offline.
                    require_online(device, info)
                config = configure(device, context, streams, profile)
                prepared = prepare_on(device, info, graph, config)
        except DeviceError as error:
            failures.append(error)
            continue
        registry.announce(context, prepared.device, prepared.runs_on, failures)
        return prepared
    raise registry.combined_error(failures)


def require_online(device: Device, info: DeviceInfo) -> None:
    if device.status() == "offline":
        raise unavailable(info, "it is offline", "check its connection and its driver")


def configure(device: Device, context: Context, streams: int = 1, profile: bool = False) -> Config:
    """Turn the context's settings into a `Config` that asks only for what the device offers."""
    offers = device.description
    if (precision := context.precision or offers.precisions[0]) not in offers.precisions:
        message, default = f"{offers.name} does not compute in {precision}", offers.precisions[0]
        other = ", or --device openvino" if (offers.name, precision) == ("cpu", "bf16") else ""
        raise DeviceError(message, "invalid_config", hint=f"use --precision {default}{other}")
    if context.priority and not offers.priorities:
        note(f"--priority has no effect on {offers.name}")
    if context.performance_mode and not offers.performance_modes:
        note(f"--performance-mode has no effect on {offers.name}")
    return Config(
        precision=precision,
        threads=context.threads or usable_cpus(),
        streams=max(1, streams),
        performance_mode=context.performance_mode if offers.performance_modes else None,
        priority=context.priority if offers.priorities else None,
        profile=profile,
    )


def prepare_on(device: Device, info: DeviceInfo, graph: Graph, config: Config) -> PreparedGraph:
    """Prepare `graph` on one device, or raise an error that lists the nodes it cannot run."""
    if refusals := device.refusals(graph, config):
        raise interface.unsupported(str(info), graph, refusals)
    build = functools.partial(_prepare_cached, device, info, config)
    is_dynamic = any(tensor.shape is None or None in tensor.shape for tensor in graph.inputs)
    per_shape = is_dynamic and not device.description.dynamic_shapes
    executable = PerShapeExecutable(graph, build) if per_shape else build(graph)
    if isinstance(executable, interface.RemoteExecutable):
        return PreparedGraph(executable, str(info), executable.device, executable.precision)
    return PreparedGraph(executable, str(info), str(info), config.precision)


def _prepare_cached(device: Device, info: DeviceInfo, config: Config, graph: Graph) -> Executable:
    """Reload the device's prepared form from the cache, or prepare it and put it there."""
    worthwhile = graph.summary["weight_bytes"] >= _MIN_CACHED_BYTES and not graph.secret
    if not (device.description.model_cache and worthwhile):
        return device.prepare(graph, config, None)
    settings = repr([sorted(info.options.items()), config.precision, config.performance_mode])
    key = cache.key(graph.digest, str(info).lower(), settings, device.cache_key(config))
    prepared: list[Executable] = []

    def export(folder: Path) -> None:
        prepared.append(device.prepare(graph, config, folder))
        graph.onnx_source()  # Raises if the file was replaced meanwhile.

    # The cache is only a shortcut: after any trouble, prepare again to get the real error.
    with suppress(ModelError, DeviceError):
        folder = cache.fetch(key, export)
        if prepared:
            return prepared[-1]
        if folder:
            return device.reload(folder, graph, config)
    return device.prepare(graph, config, None)


class PerShapeExecutable(Executable):
    """For a device without dynamic shapes: prepares each set of shapes, and keeps the last few."""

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
