"""The CPU, through onnxruntime."""

import platform
from pathlib import Path

from infer_cli.context import DeviceInfo
from infer_cli.devices import runtime
from infer_cli.devices.interface import Config, Description, Device, Executable, Refusal
from infer_cli.errors import DeviceError
from infer_cli.graph import Graph

_PROVIDER = "CPUExecutionProvider"
_EXPORT = "optimized.onnx"
_DOMAINS = ("", "ai.onnx", "com.microsoft", "com.ms")


class Cpu(Device):
    description = Description("cpu", "onnxruntime", "cpu")

    def __init__(self, info: DeviceInfo) -> None:
        if str(info).lower() != "cpu":
            raise DeviceError(f"there is no {info}", hint="use cpu, and --threads to size it")
        if info.options:
            raise DeviceError(f"cpu takes no options, but got {', '.join(info.options)}")

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        return [
            Refusal(operator, node, f"a custom operator from {domain}")
            for domain, operator, node in graph._summary["custom_nodes"]
            if ".".join(domain.split(".")[:2]) not in _DOMAINS
        ]

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        options = runtime.session_options(config, optimize=True)
        if export_to and runtime.can_open(export_to):
            options.optimized_model_filepath = str(export_to / _EXPORT)
            # In a file of their own the weights are mapped on reload, not parsed and copied.
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "optimized.bin"
            )
        return runtime.Session(graph, graph._origin.onnx(), options, _PROVIDER)

    def cache_key(self, config: Config) -> str:
        # The optimiser lays weights out for this processor's vector width.
        return f"{runtime.VERSION} {platform.machine()} {_features()}"

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        options = runtime.session_options(config, optimize=False)
        return runtime.Session(graph, folder / _EXPORT, options, _PROVIDER)


def _features() -> str:
    try:
        with open("/proc/cpuinfo") as file:
            return next((line for line in file if line.startswith(("flags", "Features"))), "")
    except OSError:
        return f"{platform.processor()} {platform.node()}"
