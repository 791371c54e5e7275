"""What OpenVINO can run on: the CPU, and Intel's GPUs and NPUs."""

import re
from collections.abc import Mapping
from typing import Any

from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Description
from infer_cli.devices.openvino.library import VERSION, core, error_text, openvino
from infer_cli.errors import DeviceError, suggest

ELEMENT_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}

_OLDEST_VERSION = (2026, 5)  # As in pyproject.toml, which does not bind where it is an extra.
_TYPES = {"CPU": "cpu", "GPU": "gpu", "NPU": "accelerator"}
_REMEDIES = {
    "CPU": "pip install --force-reinstall openvino",
    "GPU": "it needs an Intel GPU and its OpenCL driver, which is intel-opencl-icd on Debian",
    "NPU": "it needs an Intel Core Ultra processor and Intel's NPU driver",
}
# For each performance mode, the properties that bring it about. A target gets those that it has.
_PERFORMANCE_MODES = {
    "low": {"GPU_QUEUE_THROTTLE": "LOW", "WORKLOAD_TYPE": "EFFICIENT"},
    "medium": {"GPU_QUEUE_THROTTLE": "MEDIUM"},
    "high": {"GPU_QUEUE_THROTTLE": "HIGH"},
    "extreme": {"GPU_QUEUE_THROTTLE": "HIGH", "NPU_TURBO": "YES"},
}
# With these, records would name the wrong precision, and encrypted models would reach the disk.
_RESERVED_OPTIONS = {
    "INFERENCE_PRECISION_HINT": "use --precision",
    "CACHE_DIR": "compiled models are already cached, in the folder that INFER_CLI_CACHE names",
}


def accelerators() -> list[str]:
    """List which of GPU and NPU this machine has."""
    present = {name.partition(".")[0] for name in core().available_devices}
    return [kind for kind in ("GPU", "NPU") if kind in present]


class Target:
    """One of OpenVINO's devices. The constructor checks that it is there, and takes the options."""

    def __init__(self, info: DeviceInfo) -> None:
        self.kind = info.name.partition(":")[2].upper() or "CPU"
        if self.kind not in _TYPES:
            hint = suggest(info.name, [f"openvino:{kind.lower()}" for kind in _TYPES])
            raise DeviceError(f"unknown device {info.name!r}", "invalid_config", hint=hint)
        if tuple(map(int, re.findall(r"\d+", VERSION)[:2])) < _OLDEST_VERSION:
            reason = f"OpenVINO {VERSION.partition('-')[0]} is too old"
            raise unavailable(info, reason, "pip install --upgrade openvino")
        try:
            ids = core().get_property(self.kind, "AVAILABLE_DEVICES")
        except RuntimeError as error:
            reason = f"OpenVINO finds no {self.kind}: {error_text(error)}"
            raise unavailable(info, reason, _REMEDIES[self.kind]) from error
        if not ids:
            raise unavailable(info, f"OpenVINO finds no {self.kind}", _REMEDIES[self.kind])
        if info.device_id >= len(ids):
            reason = f"OpenVINO finds {len(ids)}, and numbers start at 0"
            raise unavailable(info, reason, f"use {info.name}")
        self.count = len(ids)
        self.name = f"{self.kind}.{ids[info.device_id]}" if self.count > 1 else self.kind
        self._supported = set(self._property("SUPPORTED_PROPERTIES"))
        self.options = self._checked_options(info)
        product = self._property("FULL_DEVICE_NAME").strip()
        self.description = Description(
            name=str(info),
            vendor="Intel",
            type=_TYPES[self.kind],
            detail=f"OpenVINO {VERSION.partition('-')[0]} on {product}",
            precisions=self._precisions(),
            dynamic_shapes=self.kind != "NPU",
            performance_modes=not self._supported.isdisjoint(["GPU_QUEUE_THROTTLE", "NPU_TURBO"]),
            priorities="MODEL_PRIORITY" in self._supported,
            model_cache="EXPORT_IMPORT" in self._property("OPTIMIZATION_CAPABILITIES"),
        )

    def properties(self, config: Config) -> dict[str, Any]:
        """Return the properties for the config's precision and hints, of those that it has."""
        wanted: dict[str, Any] = {
            "INFERENCE_PRECISION_HINT": ELEMENT_TYPES[config.precision],
            # By default, the activations that meet 8-bit weights are rounded to 8 bits as well.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "PERF_COUNT": config.profile,
        }
        if config.precision == "fp32":  # Otherwise Arm Compute Library may multiply in bfloat16.
            wanted["EXECUTION_MODE_HINT"] = "ACCURACY"
        if self.kind != "CPU":
            wanted["PERFORMANCE_HINT"] = "THROUGHPUT" if config.streams > 1 else "LATENCY"
        if config.priority:
            wanted["MODEL_PRIORITY"] = config.priority.upper()
        if config.performance_mode:
            wanted |= _PERFORMANCE_MODES[config.performance_mode]
        return {key: value for key, value in wanted.items() if key in self._supported}

    def driver_version(self) -> str:
        """Return text that changes with the version of a GPU's or NPU's driver, if it tells."""
        keys = sorted(key for key in self._supported if key.endswith("DRIVER_VERSION"))
        return " ".join(str(self._property(key)) for key in keys)

    def _property(self, key: str) -> Any:
        return core().get_property(self.name, key)

    def _precisions(self) -> tuple[str, ...]:
        if self.kind == "NPU":  # It takes float32 graphs, but has only float16 arithmetic.
            return ("fp16",)
        offered = {name.lower() for name in self._property("OPTIMIZATION_CAPABILITIES")}
        # Some processors list bfloat16 but can only convert it. OpenVINO does not prefer it there.
        if self._property("INFERENCE_PRECISION_HINT") != openvino.Type.bf16:
            offered.discard("bf16")
        return tuple(name for name in ELEMENT_TYPES if name in offered)

    def _checked_options(self, info: DeviceInfo) -> Mapping[str, str]:
        options = {key.upper(): value for key, value in info.options.items()}
        for key, value in options.items():
            if hint := _RESERVED_OPTIONS.get(key):
                raise DeviceError(f"{info} does not take {key}", "invalid_config", hint=hint)
            try:
                core().query_model(_trivial_model(), self.name, {key: value})
            except RuntimeError as error:
                message = f"{info} does not take {key}={value}: {error_text(error)}"
                hint = None if key in self._supported else self._nearest_property(key)
                raise DeviceError(message, "invalid_config", hint=hint) from error
        return options

    def _nearest_property(self, key: str) -> str:
        access = self._property("SUPPORTED_PROPERTIES")
        settable = (name for name in access if access[name] != "RO")
        return suggest(key, [name.lower() for name in settable if name not in _RESERVED_OPTIONS])


def _trivial_model() -> Any:
    x = openvino.opset13.parameter([1], openvino.Type.f32)
    return openvino.Model([openvino.opset13.relu(x)], [x])
