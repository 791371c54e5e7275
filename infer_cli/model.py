"""A graph prepared on a device."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infer_cli import cache, devices
from infer_cli.context import Context, DeviceInfo
from infer_cli.cpus import usable_cpus
from infer_cli.devices.interface import Config, Device, Executable
from infer_cli.errors import DeviceError, Error, ModelError
from infer_cli.graph import Graph, TensorInfo, shape_text
from infer_cli.notes import note

# Preparing a graph with fewer bytes of weights takes less time than looking it up.
_WORTH_CACHING = 1 << 20


class Model:
    """Made by `Model.build`. `predict` may be called from several threads."""

    def __init__(self, graph: Graph, executable: Executable, device: str, precision: str) -> None:
        self.inputs = graph.inputs
        self.outputs = graph.outputs
        self.device = device
        self.precision = precision
        self._executable: Executable | None = executable

    @classmethod
    def build(cls, graph: Graph, context: Context | None = None, *, streams: int = 1) -> Self:
        """Prepare `graph` on the first device of `context` that can run it.

        `streams` is how many threads will be inside `predict` at once; they share the
        context's threads.
        """
        return cls._build(graph, context, streams)

    @classmethod
    def _build(
        cls, graph: Graph, context: Context | None, streams: int = 1, profile: bool = False
    ) -> Self:
        if not isinstance(graph, Graph):
            raise Error(f"Model.build takes a Graph, not {graph!r}", hint="call infer_cli.load")
        context = context or Context()
        failures: list[DeviceError] = []
        for info in list(devices.candidates(context.devices)):
            try:
                device = devices.open_device(info)
                config = replace(_configure(device, context, streams), profile=profile)
                _check_supported(device, info, graph, config)
                executable = _prepare(device, graph, config)
            except DeviceError as error:
                failures.append(error)
                continue
            if failures:
                note(f"running on {info}, because {'; '.join(map(str, failures))}")
            return cls(graph, executable, str(info), config.precision)
        raise DeviceError("; ".join(map(str, failures)), hint=failures[-1].hint)

    def predict(self, inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Run on arrays given in the order of `self.inputs`, or by name."""
        executable = self._prepared
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        names = [info.name for info in self.inputs]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        if len(inputs) != len(names) or any(name not in given for name in names):
            got = ", ".join(inputs) if isinstance(inputs, Mapping) else f"{len(inputs)} array(s)"
            raise Error(f"the model takes {'; '.join(map(str, self.inputs))}, but got {got}")
        outputs = executable.run({i.name: _fitted(given[i.name], i) for i in self.inputs})
        return [outputs[info.name] for info in self.outputs]

    @property
    def _prepared(self) -> Executable:
        if self._executable is None:
            raise Error("the model is closed")
        return self._executable

    def close(self) -> None:
        """Free the device now, without waiting for the garbage collector."""
        if self._executable:
            self._executable.close()
            self._executable = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _configure(device: Device, context: Context, streams: int) -> Config:
    offered = device.description.precisions
    if (precision := context.precision or offered[0]) not in offered:
        raise DeviceError(
            f"{device.description.name} does not compute in {precision}",
            hint=f"use --precision {offered[0]}",
        )
    return Config(precision, context.threads or usable_cpus(), max(1, streams))


def _check_supported(device: Device, info: DeviceInfo, graph: Graph, config: Config) -> None:
    if refusals := device.refusals(graph, config):
        total = sum(graph._summary["operators"].values())
        nodes = ", ".join(f"{r.operator} ({r.node}: {r.reason})" for r in refusals)
        raise DeviceError(f"{info} cannot run {len(refusals)} of {total} nodes: {nodes}")


def _prepare(device: Device, graph: Graph, config: Config) -> Executable:
    """Reload the device's prepared form from the cache, or prepare it and put it there."""
    device_key = device.cache_key(config)
    if not device_key or graph._origin.secret or graph._summary["weight_bytes"] < _WORTH_CACHING:
        return device.prepare(graph, config)
    key = cache.key(graph._origin.digest, device.description.name, device_key)
    prepared: list[Executable] = []

    def export(folder: Path) -> None:
        prepared.append(device.prepare(graph, config, folder))
        graph._origin.onnx()  # Raises if the file was replaced meanwhile.

    # The cache is only a shortcut: after any trouble, preparing afresh gives the real verdict.
    with suppress(ModelError, DeviceError):
        folder = cache.fetch(key, export)
        if prepared:
            return prepared[-1]
        if folder:
            return device.reload(folder, graph, config)
    return device.prepare(graph, config)


def _fitted(value: ArrayLike, info: TensorInfo) -> NDArray[Any]:
    array = np.asarray(value)
    if info.shape is not None and (
        array.ndim != len(info.shape)
        or any(want not in (None, got) for want, got in zip(info.shape, array.shape))
    ):
        raise Error(
            f"input {info.name} has shape {shape_text(array.shape)}, "
            f"but the model takes {shape_text(info.shape)}",
            hint="add the batch axis with array[None]" if array.ndim < len(info.shape) else None,
        )
    if array.dtype == info.dtype:
        return array
    if array.dtype.kind in "iu" and info.dtype.kind in "iu":
        if np.array_equal(converted := array.astype(info.dtype), array):
            return converted
    elif np.can_cast(array.dtype, info.dtype, "same_kind"):
        return array.astype(info.dtype)
    raise Error(f"input {info.name} holds {array.dtype} values that do not fit in {info.dtype}")
