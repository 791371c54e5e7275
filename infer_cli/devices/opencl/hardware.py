"""One OpenCL device: its limits, and its programs, each compiled once."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache as once
from importlib import import_module
from pathlib import Path
from typing import Any

from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.opencl.twins import FUNCTIONS
from infer_cli.errors import DeviceError, install_hint
from infer_cli.support import cache

_KERNELS = Path(__file__).with_name("kernels")
_USUAL_GROUP = 256


@once
def library() -> Any:
    return import_module("pyopencl")


@contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except library().Error as error:
        full = any(word in str(error) for word in ("ALLOCATION", "OUT_OF_", "BUFFER_SIZE"))
        kind, hint = ("out_of_memory", "try a smaller batch") if full else ("failed", None)
        raise DeviceError(f"OpenCL failed: {error}", kind, hint=hint) from error


def found_devices(info: DeviceInfo) -> list[Any]:
    """Those of every platform, GPUs first."""
    try:
        cl = library()
    except ImportError:
        raise unavailable(info, "pyopencl is not installed", install_hint("opencl")) from None
    devices = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        remedy = "install the GPU's OpenCL driver, or pocl-opencl-icd to try it on the CPU"
        raise unavailable(info, "no OpenCL driver offers a device", remedy)
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def open_hardware(info: DeviceInfo) -> "Hardware":
    if ":" in info.name or info.options:
        raise DeviceError("opencl takes a device's number, and no options", "invalid_config")
    if info.device_id >= len(devices := found_devices(info)):
        raise unavailable(info, f"the last device is number {len(devices) - 1}", "use that")
    with typed_errors():
        return _shared(devices[info.device_id])


@once
def _shared(device: Any) -> "Hardware":
    return Hardware(device)


class Hardware:
    def __init__(self, device: Any) -> None:
        self.device, self.context = device, library().Context([device])
        self.name = f"{device.name.strip()}, driver {device.driver_version}"
        self.is_gpu = bool(device.type & library().device_type.GPU)
        self.units: int = device.max_compute_units
        self.most_items: int = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.local_bytes: int = device.local_mem_size
        self.largest_buffer: int = device.max_mem_alloc_size
        self.has_long = "FULL" in device.profile or "cles_khr_int64" in device.extensions
        self._programs: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def group(self) -> int:
        """A power of two that suits a kernel with few needs."""
        return 1 << min(_USUAL_GROUP, self.most_items).bit_length() - 1

    def kernel(self, file: str, name: str, defines: Mapping[str, object] | None = None) -> Any:
        """A new kernel object, so that its arguments are its own."""
        numbers = {function: number for number, function in enumerate(FUNCTIONS)}
        lines = (
            f"#define {key} {value}\n" for key, value in {**numbers, **(defines or {})}.items()
        )
        source = "".join([*lines, _source("common"), _source(file)])
        with self._lock, typed_errors(), warnings.catch_warnings(action="ignore"):
            if source not in self._programs:
                self._programs[source] = self._program(file, source)
            return library().Kernel(self._programs[source], name)

    def items_for(self, kernel: Any) -> int:
        """A kernel that needs many registers may have to run in smaller groups than others."""
        asked = library().kernel_work_group_info.WORK_GROUP_SIZE
        return min(self.most_items, int(kernel.get_work_group_info(asked, self.device)))

    def _program(self, file: str, source: str) -> Any:
        cl, built = library(), []
        options = ["-cl-std=CL1.2"]

        def compile_into(folder: Path | None) -> None:
            try:
                built.append(cl.Program(self.context, source).build(options, cache_dir=False))
            except cl.Error as error:  # Its message has the compiler's log.
                raise DeviceError(f"{file}.cl does not compile on {self.name}: {error}") from None
            if folder:
                (folder / "program.bin").write_bytes(built[-1].binaries[0])

        key = cache.key(source, self.name, self.device.version, self.device.platform.version)
        if (folder := cache.fetch(key, compile_into)) and not built:
            with suppress(OSError, cl.Error):
                binary = (folder / "program.bin").read_bytes()
                return cl.Program(self.context, [self.device], [binary]).build(options)
        if not built:
            compile_into(None)
        return built[-1]


@once
def _source(name: str) -> str:
    return (_KERNELS / f"{name}.cl").read_text()
