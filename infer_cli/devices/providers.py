"""onnxruntime's execution providers, whether built in or plugins, and Ascend's among them."""

import pkgutil
import re
import threading
from collections import Counter
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from infer_cli.devices import runtime
from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Description, Device, Executable, Refusal, refused
from infer_cli.errors import DeviceError, ModelError, suggest
from infer_cli.formats.graph import Graph
from infer_cli.support.notes import note

_SUFFIX = "ExecutionProvider"
_PLUGIN_PREFIX = "onnxruntime_ep_"
_ALLOW_CPU = "allow_cpu_nodes"
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
# For each provider that we know: its vendor, its type, and the package that has it.
_KNOWN = {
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
# Others may not keep threads apart. WebGPU crashes even when they use different sessions.
_THREAD_SAFE = ("CPU", "CUDA")
_ONE_AT_A_TIME = threading.RLock()
# These compute nothing, so where they run does not matter.
_ONLY_MOVE = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose", "Dropout"}


class Provider(Device):
    def __init__(self, info: DeviceInfo, name: str | None = None) -> None:
        self._info, self._options = info, dict(info.options)
        self._allow_cpu = self._options.pop(_ALLOW_CPU, "0").lower() in ("1", "true", "yes")
        self._name = _resolve(info, name or info.name.partition(":")[2])
        vendor, kind, _ = _KNOWN.get(self._name, ("unknown", "other", None))
        self._choices = _plugin_devices().get(self._name, [])
        if self._choices:
            if info.device_id >= len(self._choices):
                raise unavailable(info, f"its last is number {len(self._choices) - 1}", "use that")
            chosen = self._choices[info.device_id]
            vendor = chosen.ep_vendor or vendor
            kind = {"CPU": "cpu", "GPU": "gpu"}.get(chosen.device.type.name, "accelerator")
        elif info.device_id and kind == "cpu":
            raise unavailable(info, "it has only the one", f"use {info.name}")
        elif info.device_id or self._name == "CANN":
            self._options.setdefault("device_id", str(info.device_id))
        precisions = tuple(_PRECISION_OPTIONS.get(self._name, ["fp32"]))
        self.description = Description(
            name=info.name,
            vendor=vendor,
            type=kind,
            detail=f"{self._name}{_SUFFIX} in onnxruntime {runtime.VERSION}",
            precisions=precisions,
            dynamic_shapes=True,
        )

    def count(self) -> int:
        return len(self._choices) or 1

    def status(self) -> str:
        """A provider is listed whether or not its libraries and its hardware are there."""
        from infer_cli.conformance.graphs import adding

        self._session(adding(), Config(precision=self.description.precisions[0])).close()
        return "available"

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        """onnxruntime tells which nodes a provider takes only once it has loaded them."""
        return [] if self._choices else runtime.custom_nodes(graph)

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        session = self._session(graph, config)
        if self._name == "CPU":
            return session
        placed = session.placement()
        left = _arithmetic(graph, [node for node in placed if node.provider == runtime.CPU])
        taken = any(node.provider != runtime.CPU for node in placed)
        # Older releases leave out of the list what some providers take.
        taken |= runtime.IS_OLD and len(placed) < sum(graph.summary["operators"].values())
        if left and not (self._allow_cpu and taken):
            session.close()
            hint = f"--device-option {_ALLOW_CPU}=1 leaves those to the CPU" if taken else None
            raise refused(str(self._info), graph, left, hint)
        if left:
            kinds = Counter(refusal.operator for refusal in left).most_common()
            note(f"{self._info} leaves to the CPU: {', '.join(f'{n} {op}' for op, n in kinds)}")
        return session

    def _session(self, graph: Graph, config: Config) -> runtime.Session:
        name, info = self._name + _SUFFIX, self._info
        settings = _PRECISION_OPTIONS.get(self._name, {}).get(config.precision, {}) | self._options
        if self._name == "CANN":  # It would compile into the working folder, and load from there.
            settings = {"dump_om_model": "0"} | settings
        options = runtime.session_options(config, optimize=True)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self._name == "Dml":  # It works only so.
            options.enable_mem_pattern = False
        providers: list[Any] | None = [(name, settings)]
        if self._name == "Tensorrt":  # It counts on CUDA, on the same card, for what it lacks.
            providers = [(name, settings), (f"CUDA{_SUFFIX}", {"device_id": info.device_id})]
        turn = nullcontext() if self._name in _THREAD_SAFE else _ONE_AT_A_TIME
        try:
            if self._choices:
                options.add_provider_for_devices([self._choices[info.device_id]], settings)
                providers = None
            with turn:
                session = runtime.Session(graph, graph.onnx_source(), options, providers, turn)
        except (ModelError, RuntimeError, runtime.InvalidArgument) as error:
            if isinstance(error, ModelError):  # If the CPU cannot load it either, it is the model.
                plain = runtime.session_options(config, optimize=False)
                runtime.Session(graph, graph.onnx_source(), plain, [runtime.CPU]).close()
            reason = runtime.reason(error.__cause__ or error)
            raise unavailable(info, reason, self._remedy()) from error
        if name not in session.providers:  # onnxruntime only logs that, and uses the CPU.
            session.close()
            raise unavailable(info, "onnxruntime could not start it", self._remedy())
        return session

    def _remedy(self) -> str:
        options = "check --device-option, and " if self._info.options else "check "
        return f"{options}that the hardware, its driver and the provider's libraries are installed"


class Ascend(Provider):
    def __init__(self, info: DeviceInfo) -> None:
        if ":" in info.name:
            raise DeviceError(f"{info} is not a device", "invalid_config", hint="try ascend:0")
        super().__init__(info, "CANN")


def installed() -> list[str]:
    """The providers that compute, as far as the installed packages have them."""
    names = [*runtime.built_in_providers(), *_plugin_devices()]
    short = dict.fromkeys(name.removesuffix(_SUFFIX) for name in names)
    return [name for name in short if name != "Azure"]


def known() -> list[str]:
    return sorted({*_KNOWN, *installed()}, key=str.lower)


def _resolve(info: DeviceInfo, word: str) -> str:
    """The provider's name as onnxruntime spells it, if it can be had."""
    if not word:
        hint = f"here there is {', '.join(f'ort:{name}' for name in installed())}"
        raise DeviceError("ort needs a provider's name", "invalid_config", hint=hint)
    wanted = word.lower().removesuffix(_SUFFIX.lower())
    wanted = _ALIASES.get(wanted, wanted)
    everything = [
        *installed(),
        *_KNOWN,
        *(n.removesuffix(_SUFFIX) for n in runtime.all_providers()),
    ]
    name = next((name for name in everything if name.lower() == wanted), None)
    if name in installed() and _plugin_devices().get(name or "") != []:
        return name or ""
    if problem := next((p for module, p in _plugins().items() if p and wanted in module), None):
        raise unavailable(info, f"its plugin failed to load: {problem}", "upgrade onnxruntime")
    if name is None:
        hint = suggest(wanted, [name.lower() for name in known()])
        raise unavailable(info, "onnxruntime has no provider of that name", hint)
    if name in _plugin_devices():
        raise unavailable(info, "its plugin finds no hardware", "install the hardware's driver")
    package = _KNOWN.get(name, ("", "", None))[2]
    remedy = f"install an onnxruntime that is built with {name}"
    if package:  # Unless it is a plugin, it has the same files as onnxruntime.
        clear = "" if "-ep-" in package else "pip uninstall -y onnxruntime && "
        remedy = f"run {clear}pip install {package}"
    raise unavailable(info, f"this onnxruntime has no {name} provider", remedy)


_plugin_names: list[str] = []


@cache
def _plugins() -> dict[str, str | None]:
    """Register each installed plugin package, and give what went wrong with it, if anything."""
    problems: dict[str, str | None] = {}
    for name in sorted(
        {m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_PREFIX)}
    ):
        try:
            module = import_module(name)
            runtime.register_plugin(name, module.get_library_path())
            names = (
                module.get_ep_names() if hasattr(module, "get_ep_names") else [module.get_ep_name()]
            )
            _plugin_names.extend(names)
            problems[name] = None
        except Exception as error:
            problems[name] = runtime.reason(error)
    return problems


@cache
def _plugin_devices() -> dict[str, list[Any]]:
    """Each plugin provider's devices, the likely fastest first."""
    _plugins()
    order = {"GPU": 0, "NPU": 1}
    devices = sorted(runtime.provider_devices(), key=lambda d: order.get(d.device.type.name, 2))
    return {
        re.sub(f"{_SUFFIX}$", "", name): [device for device in devices if device.ep_name == name]
        for name in _plugin_names
    }


def _arithmetic(graph: Graph, on_cpu: list[runtime.Placed]) -> list[Refusal]:
    """Those that work on data. Providers leave sums about shapes to the CPU on purpose."""
    about_shapes = Counter(map(tuple, graph.summary["shape_nodes"]))
    left = []
    for node in on_cpu:
        if about_shapes[node.operator, node.name]:
            about_shapes[node.operator, node.name] -= 1
        elif node.operator not in _ONLY_MOVE:
            left.append(Refusal(node.operator, node.name, "not taken by the provider"))
    return left
