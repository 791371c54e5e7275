"""Intel's OpenVINO, on a CPU or on Intel's GPUs and NPUs."""

import threading
from pathlib import Path
from typing import Any

from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Description, Device, Executable, Refusal, Tensors
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.support.cpus import cpu_flags

_BLOB = "model.blob"
_ELEMENT_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


class OpenVino(Device):
    def __init__(self, info: DeviceInfo) -> None:
        try:
            from infer_cli.devices.openvino.library import core, openvino
        except ImportError as error:
            remedy = 'pip install "infer-cli[openvino]"'
            raise unavailable(info, "OpenVINO is not installed", remedy) from error
        self._core, self._target = core(), info.name.partition(":")[2].upper() or "CPU"
        capabilities = self._core.get_property(self._target, "OPTIMIZATION_CAPABILITIES")
        self.description = Description(
            name=str(info),
            vendor="Intel",
            type="cpu",
            detail=f"OpenVINO {openvino.__version__.partition('-')[0]}",
            precisions=tuple(name for name in _ELEMENT_TYPES if name.upper() in capabilities),
            model_cache=True,
        )

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        return []

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        try:
            model = self._core.read_model(graph.onnx_source())
            compiled = self._core.compile_model(model, self._target, _properties(config))
            if export_to:
                (export_to / _BLOB).write_bytes(compiled.export_model().getbuffer())
        except RuntimeError as error:
            raise DeviceError(
                f"openvino cannot run {graph.name}: {error}", "unsupported"
            ) from error
        return CompiledModel(graph, compiled)

    def cache_key(self, config: Config) -> str:
        return f"{self.description.detail} {cpu_flags()}"

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        from infer_cli.devices.openvino.library import openvino

        try:
            blob = openvino.tensor_from_file(str(folder / _BLOB))
            compiled = self._core.import_model(blob, self._target, _properties(config))
        except RuntimeError as error:
            raise DeviceError(f"cannot reload {folder}: {error}", "invalid_cache") from error
        return CompiledModel(graph, compiled)


def _properties(config: Config) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": _ELEMENT_TYPES[config.precision],
        "NUM_STREAMS": str(config.streams),
        "INFERENCE_NUM_THREADS": config.threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


class CompiledModel(Executable):
    def __init__(self, graph: Graph, compiled: Any) -> None:
        self._compiled, self._local = compiled, threading.local()
        self._input_names = [tensor.name for tensor in graph.inputs]
        self._output_names = [tensor.name for tensor in graph.outputs]

    def run(self, inputs: Tensors) -> Tensors:
        if not (request := getattr(self._local, "request", None)):
            request = self._local.request = self._compiled.create_infer_request()
        outputs = request.infer([inputs[name] for name in self._input_names], share_inputs=True)
        return dict(zip(self._output_names, outputs.to_tuple()))
