"""Finding and opening OpenCL devices, and compiling kernels for them."""

import functools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.errors import DeviceError, install_hint
from infer_cli.support import cache

_FUNCTIONS = (
    "COPY CLIP LEAKY_RELU PRELU ELU SIGMOID HARD_SIGMOID HARD_SWISH TANH ERF GELU GELU_TANH "
    "SOFTPLUS MISH EXP LOG SQRT ABS RECIPROCAL AFFINE ADD SUB MUL DIV POW MAX MIN MULTIPLY_ADD"
).split()
FUNCTION_CODES = {name: code for code, name in enumerate(_FUNCTIONS)}
"""The number by which a kernel knows each element-wise function of common.cl."""

_KERNELS = Path(__file__).with_name("kernels")
_PREFERRED_GROUP_SIZE = 256


@functools.cache
def pyopencl() -> Any:
    return import_module("pyopencl")


@contextmanager
def typed_errors() -> Iterator[None]:
    """Turn pyopencl's exceptions into `DeviceError`."""
    try:
        yield
    except pyopencl().Error as error:
        is_full = any(word in str(error) for word in ("ALLOCATION", "OUT_OF_", "BUFFER_SIZE"))
        kind, hint = ("out_of_memory", "try a smaller batch") if is_full else ("failed", None)
        raise DeviceError(f"OpenCL failed: {error}", kind, hint=hint) from error


class Hardware:
    """One OpenCL device: its context, its limits and its compiled programs."""

    def __init__(self, device: Any) -> None:
        self.device, self.context = device, pyopencl().Context([device])
        self.name = f"{device.name.strip()}, driver {device.driver_version}"
        self.is_gpu = bool(device.type & pyopencl().device_type.GPU)
        self.compute_units: int = device.max_compute_units
        self.max_group_size: int = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.local_bytes: int = device.local_mem_size
        self.max_buffer_bytes: int = device.max_mem_alloc_size
        self.has_int64 = "FULL" in device.profile or "cles_khr_int64" in device.extensions
        self._programs: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def default_group_size(self) -> int:
        """A power-of-two work-group size that suits a simple kernel."""
        return 1 << min(_PREFERRED_GROUP_SIZE, self.max_group_size).bit_length() - 1

    def kernel(self, file: str, name: str, **defines: object) -> Any:
        """Return a new kernel object from kernels/`file`.cl, so that no arguments are shared."""
        lines = (f"#define {key} {value}\n" for key, value in (FUNCTION_CODES | defines).items())
        source = "".join([*lines, _read_source("common"), _read_source(file)])
        with self._lock, typed_errors(), warnings.catch_warnings(action="ignore"):
            if source not in self._programs:
                self._programs[source] = self._build_program(file, source)
            return pyopencl().Kernel(self._programs[source], name)

    def group_limit(self, kernel: Any) -> int:
        """Return a kernel's largest work-group size, which is lower if it needs many registers."""
        query = pyopencl().kernel_work_group_info.WORK_GROUP_SIZE
        return min(self.max_group_size, int(kernel.get_work_group_info(query, self.device)))

    def _build_program(self, file: str, source: str) -> Any:
        """Load the program's binary from the cache, or compile it and store the binary there."""
        cl, built = pyopencl(), []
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


_shared_hardware = functools.cache(Hardware)


def open_hardware(info: DeviceInfo) -> Hardware:
    """Open the device that `info` numbers. All its users share one `Hardware`."""
    if ":" in info.name or info.options:
        raise DeviceError("opencl takes a device's number, and no options", "invalid_config")
    if info.device_id >= len(devices := list_devices(info)):
        raise unavailable(info, f"the last device is number {len(devices) - 1}", "use that")
    with typed_errors():
        return _shared_hardware(devices[info.device_id])


def list_devices(info: DeviceInfo) -> list[Any]:
    """Return the devices of every OpenCL platform, GPUs first."""
    try:
        cl = pyopencl()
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


@functools.cache
def _read_source(file: str) -> str:
    return (_KERNELS / f"{file}.cl").read_text()
