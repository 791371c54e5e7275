"""Intel's OpenVINO, on a CPU or on Intel's GPUs and NPUs."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Config, Device, Executable, Refusal
from infer_cli.devices.openvino.executables import CompiledModel, DynamicModel
from infer_cli.devices.openvino.library import VERSION, core, error_text, openvino
from infer_cli.devices.openvino.reading import Shapes, read_model, set_shapes
from infer_cli.devices.openvino.targets import Target
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.support import cache
from infer_cli.support.cpus import cpu_flags

_BLOB = "model.blob"
_STAMP = "stamp.txt"
_MIN_CACHED_BYTES = 1 << 20  # As for any device: a smaller graph is quick to compile.


def _properties(config: Config) -> dict[str, Any]:
    """Return how the CPU's threads are used. A cached model takes these anew on every import."""
    return {
        "NUM_STREAMS": str(config.streams),
        "INFERENCE_NUM_THREADS": config.threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


class OpenVino(Device):
    """`openvino[:CPU|GPU|NPU][:N]`. Its options are OpenVINO's properties."""

    def __init__(self, info: DeviceInfo) -> None:
        self._target = Target(info)
        self.description = self._target.description

    def count(self) -> int:
        return self._target.count

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        def screen() -> object:
            from infer_cli.devices.openvino import screening

            return screening.screen(graph)

        key = cache.key(graph.digest, "openvino refusals", VERSION, _code_digest())
        verdict: Any = screen() if graph.secret else cache.memo(key, screen)
        refusals, reason = verdict
        if reason:
            raise self._cannot_run(graph, reason)
        return [Refusal(*refusal) for refusal in refusals]

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        if not _is_dynamic(graph):
            return self._compile(graph, config, None, export_to)
        if export_to:  # Each set of shapes gets a cache entry of its own when it is first run.
            (export_to / _STAMP).write_text(self._stamp(graph, config, 0))
        return DynamicModel(graph, functools.partial(self._for_shapes, graph, config))

    def cache_key(self, config: Config) -> str:
        hardware = f"{self.description.detail} {self.description.precisions} {cpu_flags()}"
        return f"{VERSION} {_code_digest()} {hardware} {self._target.driver_version()}"

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        if not _is_dynamic(graph):
            return self._import(folder, graph, config)
        return self.prepare(graph, config)

    def _for_shapes(self, graph: Graph, config: Config, shapes: Shapes) -> Executable:
        """Import a dynamic graph's model for these shapes from the cache, or compile it."""
        worthwhile = graph.summary["weight_bytes"] >= _MIN_CACHED_BYTES and not graph.secret
        if worthwhile and self.description.model_cache:
            options = sorted(self._target.options.items())
            settings = repr([shapes, options, config.precision, config.performance_mode])
            key = cache.key(graph.digest, self._target.name, settings, self.cache_key(config))
            made: list[Executable] = []
            folder = cache.fetch(
                key, lambda to: made.append(self._compile(graph, config, shapes, to))
            )
            if made:
                return made[-1]
            if folder:
                with suppress(DeviceError):
                    return self._import(folder, graph, config)
        return self._compile(graph, config, shapes, None)

    def _compile(
        self, graph: Graph, config: Config, shapes: Shapes | None, export_to: Path | None
    ) -> Executable:
        try:
            model = read_model(graph)
            if shapes:
                set_shapes(model, graph, shapes)
            compiled = core().compile_model(model, self._target.name, self._settings(config))
            if export_to:
                graph.onnx_source()  # Raises if the file was replaced meanwhile.
                size = (export_to / _BLOB).write_bytes(compiled.export_model().getbuffer())
                (export_to / _STAMP).write_text(self._stamp(graph, config, size))
        except RuntimeError as error:
            raise self._cannot_run(graph, error_text(error)) from error
        return CompiledModel(graph, compiled, config.profile)

    def _import(self, folder: Path, graph: Graph, config: Config) -> Executable:
        try:
            # Mapped, the weights are not copied, and processes share them.
            mapped = np.memmap(folder / _BLOB, np.uint8, "c")
            if (folder / _STAMP).read_text() != self._stamp(graph, config, mapped.size):
                raise ValueError("it is cut short, or was made for another model or machine")
            blob = openvino.Tensor(mapped, shared_memory=True)
            compiled = core().import_model(blob, self._target.name, self._settings(config))
        except (OSError, ValueError, RuntimeError) as error:
            message = f"cannot reload {folder}: {error_text(error)}"
            raise DeviceError(message, "invalid_cache") from error
        return CompiledModel(graph, compiled, config.profile, blob)

    def _settings(self, config: Config) -> dict[str, Any]:
        threading = _properties(config) if self._target.kind == "CPU" else {}
        return {**self._target.properties(config), **threading, **self._target.options}

    def _stamp(self, graph: Graph, config: Config, blob_size: int) -> str:
        """Identify an export. OpenVINO trusts whatever it imports, so this is checked first."""
        return cache.digest(graph.digest, config.precision, self.cache_key(config), str(blob_size))

    def _cannot_run(self, graph: Graph, reason: str) -> DeviceError:
        name = self.description.name
        hint = f"--device {name},cpu falls back to the CPU"
        return DeviceError(f"{name} cannot run {graph.name}: {reason}", "unsupported", hint=hint)


def _is_dynamic(graph: Graph) -> bool:
    return any(tensor.shape is None or None in tensor.shape for tensor in graph.inputs)


@functools.cache
def _code_digest() -> str:
    """Hash this package, so that what it has cached does not outlive a change to it."""
    return cache.digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
