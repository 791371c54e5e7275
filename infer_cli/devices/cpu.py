"""The CPU, through onnxruntime."""

import platform
from pathlib import Path

from infer_cli.devices import runtime
from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Config, Description, Device, Executable, Refusal
from infer_cli.errors import DeviceError, ModelError
from infer_cli.formats.graph import Graph
from infer_cli.support.cpus import cpu_flags

_OPTIMIZED_MODEL = "optimized.onnx"
_DIGEST_FILE = "graph.txt"


class Cpu(Device):
    """onnxruntime's CPU provider. Its model cache holds the graph after optimisation."""

    description = Description(
        name="cpu",
        vendor="Microsoft",
        type="cpu",
        detail=f"onnxruntime {runtime.VERSION} on {platform.machine()}",
        dynamic_shapes=True,
        model_cache=True,
    )

    def __init__(self, info: DeviceInfo) -> None:
        if str(info).lower() != "cpu":
            hint = "use cpu, and --threads to size it"
            raise DeviceError(f"there is no {info}", "unavailable", hint=hint)
        super().__init__(info)

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        return runtime.refuse_custom_nodes(graph)

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        options = runtime.session_options(config, optimize=True)
        if export_to and runtime.can_open(export_to):
            (export_to / _DIGEST_FILE).write_text(graph.digest)
            options.optimized_model_filepath = str(export_to / _OPTIMIZED_MODEL)
            # In a file of their own the weights are mapped on reload, not parsed and copied.
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, "optimized.bin")
        return runtime.OrtSession(graph, graph.onnx_source(), options, [runtime.CPU])

    def cache_key(self, config: Config) -> str:
        # The optimiser lays weights out for this processor's vector width.
        return f"{self.description.detail} {cpu_flags()}"

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        options = runtime.session_options(config, optimize=False)
        try:
            if (folder / _DIGEST_FILE).read_bytes() != graph.digest.encode():
                raise ModelError("it is another model's")
            return runtime.OrtSession(graph, folder / _OPTIMIZED_MODEL, options, [runtime.CPU])
        except (OSError, ModelError) as error:
            raise DeviceError(f"cannot reload {folder}: {error}", "invalid_cache") from error
