"""onnxruntime's execution providers as devices: `ort:NAME`, and `ascend` for the CANN provider."""

import pkgutil
import threading
from collections import Counter
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from infer_cli.devices import runtime
from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Description, Device, Refusal, unsupported
from infer_cli.devices.runtime import OrtSession, onnxruntime
from infer_cli.errors import DeviceError, ModelError, suggest
from infer_cli.formats.graph import Graph
from infer_cli.support.notes import note

_SUFFIX = "ExecutionProvider"
_PLUGIN = "onnxruntime_ep_"
_ALLOW_CPU = "allow_cpu_nodes"
_LOG_ERRORS_ONLY = 3
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
# For each provider that we know: its vendor, its type, and the package that has it.
_PROVIDERS = {
    "ACL": ("Arm", "cpu", None),
    "CANN": ("Huawei", "accelerator", 'onnxruntime-cann "numpy<2"'),  # It is built on NumPy 1.
    "CoreML": ("Apple", "accelerator", None),
    "CPU": ("Microsoft", "cpu", None),
    "CUDA": ("NVIDIA", "gpu", "onnxruntime-gpu"),
    "Dml": ("Microsoft", "gpu", "onnxruntime-directml"),
    "OpenVINO": ("Intel", "accelerator", "onnxruntime-ep-openvino"),
    "Tensorrt": ("NVIDIA", "gpu", "onnxruntime-gpu"),
    "WebGpu": ("Microsoft", "gpu", "onnxruntime-ep-webgpu"),
    "Xnnpack": ("Google", "cpu", None),
}
_PRECISION_OPTIONS: dict[str, dict[str, dict[str, str]]] = {
    "CANN": {"fp16": {"precision_mode": "force_fp16"}, "fp32": {"precision_mode": "force_fp32"}},
    "CUDA": {"fp32": {"use_tf32": "0"}},
    "Tensorrt": {"fp32": {}, "fp16": {"trt_fp16_enable": "True"}},
}
# The others run under one lock. WebGPU crashes even when threads use different sessions.
_THREAD_SAFE = ("CPU", "CUDA")
_PROVIDER_LOCK = threading.RLock()
# These compute nothing, so where they run does not matter.
_DATA_MOVEMENT = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose", "Dropout"}


class Provider(Device):
    """An execution provider, either built into onnxruntime or installed as a plugin."""

    def __init__(self, info: DeviceInfo, name: str | None = None) -> None:
        self._info, self._options = info, dict(info.options)
        self._allow_cpu = self._options.pop(_ALLOW_CPU, "0").lower() in ("1", "true", "yes")
        self._name = _resolve(info, name or info.name.partition(":")[2])
        vendor, kind, _ = _PROVIDERS.get(self._name, ("unknown", "other", None))
        self._plugin_devices = _load_plugins()[0].get(self._name, [])
        if self._plugin_devices:
            if info.device_id > (last := len(self._plugin_devices) - 1):
                raise unavailable(info, f"its last is number {last}", "use that")
            chosen = self._plugin_devices[info.device_id]
            vendor = chosen.ep_vendor or vendor
            kind = {"CPU": "cpu", "GPU": "gpu"}.get(chosen.device.type.name, "accelerator")
        elif info.device_id and kind == "cpu":
            raise unavailable(info, "it has only the one", f"use {info.name}")
        elif info.device_id or self._name == "CANN":
            self._options.setdefault("device_id", str(info.device_id))
        self.description = Description(
            name=info.name,
            vendor=vendor,
            type=kind,
            detail=f"{self._name}{_SUFFIX} in onnxruntime {runtime.VERSION}",
            precisions=tuple(_PRECISION_OPTIONS.get(self._name, ["fp32"])),
            dynamic_shapes=True,
        )

    def count(self) -> int:
        return len(self._plugin_devices) or 1

    def status(self) -> str:
        """Load a tiny graph, since onnxruntime lists a provider even if it cannot start."""
        from infer_cli.devices.tiny_graphs import add_graph

        self._open_session(add_graph(), Config(precision=self.description.precisions[0])).close()
        return "available"

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        # Which nodes a provider takes is known only after loading, so `prepare` checks the rest.
        return [] if self._plugin_devices else runtime.refuse_custom_nodes(graph)

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> OrtSession:
        session = self._open_session(graph, config)
        if self._name == "CPU":
            return session
        placement = session.placement()
        on_cpu = [(op, name) for provider, op, name in placement if provider == runtime.CPU]
        takes_some = len(on_cpu) < len(placement)
        # Older releases leave out of the list the nodes that some providers take.
        takes_some |= runtime.IS_OLD and len(placement) < sum(graph.summary["operators"].values())
        refusals = _refuse_cpu_nodes(graph, on_cpu)
        if refusals and not (self._allow_cpu and takes_some):
            session.close()
            hint = f"--device-option {_ALLOW_CPU}=1 leaves those to the CPU" if takes_some else None
            raise unsupported(str(self._info), graph, refusals, hint)
        if refusals:
            counts = Counter(refusal.operator for refusal in refusals).most_common()
            note(f"{self._info} leaves to the CPU: {', '.join(f'{n} {op}' for op, n in counts)}")
        return session

    def _open_session(self, graph: Graph, config: Config) -> OrtSession:
        name, info = self._name + _SUFFIX, self._info
        settings = _PRECISION_OPTIONS.get(self._name, {}).get(config.precision, {}) | self._options
        if self._name == "CANN":  # It would compile into the working folder, and load from there.
            settings = {"dump_om_model": "0"} | settings
        options = runtime.session_options(config, optimize=True)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self._name == "Dml":  # DirectML does not support memory patterns.
            options.enable_mem_pattern = False
        providers: list[Any] | None = [(name, settings)]
        if self._name == "Tensorrt":  # It leaves what it lacks to CUDA, on the same card.
            providers = [(name, settings), (f"CUDA{_SUFFIX}", {"device_id": info.device_id})]
        check = "check --device-option, and" if info.options else "check"
        remedy = f"{check} that the hardware, its driver and the provider's libraries are installed"
        lock = nullcontext() if self._name in _THREAD_SAFE else _PROVIDER_LOCK
        try:
            if self._plugin_devices:
                options.add_provider_for_devices([self._plugin_devices[info.device_id]], settings)
                providers = None
            with lock:
                session = OrtSession(graph, graph.onnx_source(), options, providers, lock)
        except (ModelError, RuntimeError, runtime.InvalidArgument) as error:
            if isinstance(error, ModelError):  # If the CPU fails too, the model is at fault.
                plain = runtime.session_options(config, optimize=False)
                OrtSession(graph, graph.onnx_source(), plain, [runtime.CPU]).close()
            reason = runtime.error_text(error.__cause__ or error)
            raise unavailable(info, reason, remedy) from error
        if name not in session.providers:  # onnxruntime only logs that, and uses the CPU.
            session.close()
            raise unavailable(info, "onnxruntime could not start it", remedy)
        return session


class Ascend(Provider):
    """Huawei's NPUs, through the CANN provider."""

    def __init__(self, info: DeviceInfo) -> None:
        if ":" in info.name:
            raise DeviceError(f"{info} is not a device", "invalid_config", hint="try ascend:0")
        super().__init__(info, "CANN")


def _installed_providers() -> list[str]:
    """List the installed providers, less Azure, which computes nothing itself."""
    names = [*onnxruntime.get_available_providers(), *_load_plugins()[0]]
    short_names = dict.fromkeys(name.removesuffix(_SUFFIX) for name in names)
    return [name for name in short_names if name != "Azure"]


def known_providers() -> list[str]:
    return sorted({*_PROVIDERS, *_installed_providers()}, key=str.lower)


def _resolve(info: DeviceInfo, word: str) -> str:
    """Return a provider's name as onnxruntime spells it, or raise why it is unavailable."""
    installed, (plugin_devices, plugin_errors) = _installed_providers(), _load_plugins()
    if not word:
        hint = f"here there is {', '.join(f'ort:{name}' for name in installed)}"
        raise DeviceError("ort needs a provider's name", "invalid_config", hint=hint)
    wanted = word.lower().removesuffix(_SUFFIX.lower())
    wanted = _ALIASES.get(wanted, wanted)
    others = (name.removesuffix(_SUFFIX) for name in onnxruntime.get_all_providers())
    name = next((name for name in (*installed, *_PROVIDERS, *others) if name.lower() == wanted), "")
    if name in installed and plugin_devices.get(name) != []:
        return name
    for module, error in plugin_errors.items():
        if error and wanted in module:
            raise unavailable(info, f"its plugin failed to load: {error}", "upgrade onnxruntime")
    if not name:
        hint = suggest(wanted, [name.lower() for name in known_providers()])
        raise unavailable(info, "onnxruntime has no provider of that name", hint)
    if name in plugin_devices:
        raise unavailable(info, "its plugin finds no hardware", "install the hardware's driver")
    package = _PROVIDERS.get(name, ("", "", None))[2]
    remedy = f"install an onnxruntime that is built with {name}"
    if package:  # Unless it is a plugin, it has the same files as onnxruntime.
        clear = "" if "-ep-" in package else "pip uninstall -y onnxruntime && "
        remedy = f"run {clear}pip install {package}"
    raise unavailable(info, f"this onnxruntime has no {name} provider", remedy)


@cache
def _load_plugins() -> tuple[dict[str, list[Any]], dict[str, str]]:
    """Register the plugin packages. Return each provider's devices, and each package's error."""
    providers, errors = list[str](), {}
    for name in sorted({m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN)}):
        try:
            module = import_module(name)
            onnxruntime.set_default_logger_severity(_LOG_ERRORS_ONLY)
            onnxruntime.register_execution_provider_library(name, module.get_library_path())
            has_several = hasattr(module, "get_ep_names")
            providers += module.get_ep_names() if has_several else [module.get_ep_name()]
        except Exception as error:
            errors[name] = runtime.error_text(error)
    order = {"GPU": 0, "NPU": 1}  # The likely fastest come first.
    devices = sorted(onnxruntime.get_ep_devices(), key=lambda d: order.get(d.device.type.name, 2))
    by_name = {p.removesuffix(_SUFFIX): [d for d in devices if d.ep_name == p] for p in providers}
    return by_name, errors


def _refuse_cpu_nodes(graph: Graph, on_cpu: list[tuple[str, str]]) -> list[Refusal]:
    """Refuse the nodes that compute on data. Providers leave shape arithmetic to the CPU."""
    shape_nodes = Counter(map(tuple, graph.summary["shape_nodes"]))
    refusals = []
    for operator, name in on_cpu:
        if shape_nodes[operator, name]:
            shape_nodes[operator, name] -= 1
        elif operator not in _DATA_MOVEMENT:
            refusals.append(Refusal(operator, name, "not taken by the provider"))
    return refusals
