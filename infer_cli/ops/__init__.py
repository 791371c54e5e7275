"""Operators in two phases, on `cpu` or `opencl`. docs/opencl.md has an example.

The first phase checks the tensors and gives a workspace size and an executor. The second,
`executor(workspace, queue)`, only enqueues, and can be repeated.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl import executors, twins
from infer_cli.devices.opencl import fft as _fft
from infer_cli.devices.opencl import reduce_min as _reduce_min
from infer_cli.devices.opencl.checks import check_fft, check_reduce_min
from infer_cli.devices.opencl.hardware import open_hardware, typed_errors
from infer_cli.devices.opencl.tensors import Memory, Tensor
from infer_cli.errors import DeviceError, OperatorError

__all__ = ["OperatorError", "Queue", "fft", "reduce_min"]

Executor = Callable[[Any, "Queue"], None]


class Queue:
    """A device, and the order of the work on it. On the CPU, a tensor is a NumPy array."""

    def __init__(self, device: str = "cpu", *, profile: bool = False) -> None:
        self._queue: executors.Queue | None = None
        self._timings: list[Timing] | None = [] if profile else None
        if (info := DeviceInfo(device)).kind == "opencl":
            hardware = open_hardware(info)
            with typed_errors():
                self._queue = executors.Queue(hardware, profile)
        elif str(info) != "cpu":
            raise DeviceError(
                f"single operators run on cpu and opencl, not {device}", "unsupported"
            )

    def tensor(self, array: ArrayLike) -> Any:
        """The array on this device, with its strides."""
        if not self._queue:
            return np.asarray(array)
        if np.asarray(array).dtype.hasobject:
            raise OperatorError("a tensor holds numbers, and not objects")
        tensor = Tensor.of(self._queue.hardware, np.asarray(array))
        with typed_errors():
            _ = tensor.memory.buffer  # Now, while the array is as it was given.
        return tensor

    def empty(self, shape: Sequence[int] | int, dtype: DTypeLike) -> Any:
        shape = (shape,) if isinstance(shape, int) else shape
        return (
            Tensor.empty(self._queue.hardware, shape, dtype)
            if self._queue
            else np.empty(shape, dtype)
        )

    def workspace(self, size: int) -> Any:
        return Memory(self._queue.hardware, size) if self._queue else np.empty(size, np.uint8)

    def read(self, tensor: Any) -> NDArray[Any]:
        """Wait for the work so far, and fetch a tensor."""
        return self._queue.read(tensor) if self._queue else np.array(tensor)

    def timings(self) -> list[Timing]:
        """With `profile`, each kernel's name and seconds since this was last asked."""
        if self._queue:
            return self._queue.timings()
        timings = list(self._timings or ())
        del (self._timings or [])[:]
        return timings


def reduce_min(x: Any, out: Any) -> tuple[int, Executor]:
    """The least element of `x`, into `out`, which has its type and the shape [] or [1]."""
    check_reduce_min(x, out)
    if isinstance(x, Tensor):
        return _on_opencl(_reduce_min.reduce_min(x, out), x)
    return _on_cpu("min", out, lambda: np.min(x))


def fft(x: Any, out: Any, *, inverse: bool = False) -> tuple[int, Executor]:
    """Along the last axis of complex64 tensors. The inverse divides by the length."""
    check_fft(x, out)
    if isinstance(x, Tensor):
        return _on_opencl(_fft.fft(x, out, inverse), x)
    return _on_cpu("fft", out, lambda: twins.fft(x, inverse))


def _on_opencl(configured: executors.Configured, x: Tensor) -> tuple[int, Executor]:
    def execute(workspace: Any, queue: Queue) -> None:
        if queue is None or (workspace is None and configured.workspace_size):
            raise OperatorError("the queue or the workspace is missing", OperatorError.MISSING)
        if not queue._queue or queue._queue.hardware is not x.hardware:
            raise OperatorError("the queue is another device's")
        configured.executor(workspace, queue._queue)

    return configured.workspace_size, execute


def _on_cpu(name: str, out: Any, compute: Callable[[], Any]) -> tuple[int, Executor]:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise OperatorError("the output cannot be written")

    def execute(workspace: Any, queue: Queue | None) -> None:
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            out[...] = compute()
        if queue and queue._timings is not None:
            queue._timings.append(Timing(name, time.perf_counter() - start))

    return 0, execute
