"""The calls to CUDA's driver: streams, copies, and kernels compiled with NVRTC."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch

from infer_cli.errors import DeviceError
from infer_cli.support import cache
from infer_cli.support.arrays import address_of


def _driver() -> Any:
    return import_module("cuda.bindings.driver")


def _checked(outcome: tuple[Any, ...]) -> Any:
    """Unpack the (status, value) that a cuda-bindings call returns, raising on a failure."""
    if status := outcome[0]:
        kind = "out_of_memory" if "OUT_OF_MEMORY" in status.name else "failed"
        raise DeviceError(f"CUDA failed: {status.name}", kind)
    return outcome[-1]


def make_current(device: torch.device) -> None:
    """Give this thread the card's context. PyTorch does so lazily, too late for our own calls."""
    torch.cuda.set_device(device)
    if not int(_checked((driver := _driver()).cuCtxGetCurrent())):
        card = _checked(driver.cuDeviceGet(device.index))
        _checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(card))))


def holds(tensor: torch.Tensor) -> bool:
    """Whether kernels can reach a tensor's memory."""
    return tensor.is_cuda


def current_stream(device: torch.device) -> int:
    """Return the handle of the stream on which PyTorch queues this thread's work."""
    return int(torch.cuda.current_stream(device).cuda_stream)


def pin(memory: memoryview) -> Callable[[], object]:
    """Pin host memory if the system allows it, and return the function that unpins it."""
    address, driver = address_of(memory), _driver()
    driver.cuMemHostRegister(address, len(memory), 0)
    return lambda: (driver.cuMemHostUnregister(address), memory)


class Stream:
    """A CUDA stream of high priority. Integers stand for addresses."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Decoding must not queue behind the model's kernels, or the next batch would be late.
        self._stream: Any = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call,unused-ignore]
        self.handle: int = self._stream.cuda_stream

    def current(self) -> AbstractContextManager[Any]:
        make_current(self._device)
        return torch.cuda.stream(self._stream)

    def wait(self) -> None:
        self._stream.synchronize()

    def zero(self, address: int, size: int) -> None:
        _checked(_driver().cuMemsetD8Async(address, 0, size, self.handle))

    def upload(self, target: int, source: int, size: int) -> None:
        _checked(_driver().cuMemcpyHtoDAsync(target, source, size, self.handle))

    def download(self, target: int, source: int, size: int) -> None:
        self.wait()  # A copy to pageable memory would wait inside the driver, and block others.
        _checked(_driver().cuMemcpyDtoHAsync(target, source, size, self.handle))
        self.wait()


class Module:
    """Kernels that are compiled for this card. The binary is cached."""

    def __init__(self, source: str, device: torch.device) -> None:
        target = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
        key = cache.key(source, target, str(torch.version.cuda))
        binary = bytes.fromhex(cache.memo(key, lambda: _compiled(source, target).hex()))
        self._module = _checked(_driver().cuModuleLoadData(binary))
        self._functions: dict[str, object] = {}

    def launch(
        self, stream: int, kernel: str, grid: tuple[int, int], threads: int, *arguments: int
    ) -> None:
        """`stream` is a handle. An argument is an address or an `int`, which is its low half."""
        driver = _driver()
        if not (function := self._functions.get(kernel)):
            function = _checked(driver.cuModuleGetFunction(self._module, kernel.encode()))
            self._functions[kernel] = function
        values = arguments, (ctypes.c_longlong,) * len(arguments)
        _checked(driver.cuLaunchKernel(function, *grid, 1, threads, 1, 1, 0, stream, values, 0))


def _compiled(source: str, target: str) -> bytes:
    nvrtc: Any = import_module("cuda.bindings.nvrtc")
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    if nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={target}".encode()])[0]:
        log = b" " * _checked(nvrtc.nvrtcGetProgramLogSize(program))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise DeviceError(f"a kernel does not compile for {target}: {log.decode(errors='replace')}")
    binary: bytes = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
    _checked(nvrtc.nvrtcGetCUBIN(program, binary))
    nvrtc.nvrtcDestroyProgram(program)
    return binary
