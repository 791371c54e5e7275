"""Kernel launches, and the queue that runs them.

An operator validates its tensors and returns an `Executor`. Calling the executor only enqueues.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl.hardware import Hardware, pyopencl, typed_errors
from infer_cli.devices.opencl.tensors import Memory, Tensor
from infer_cli.errors import OperatorError
from infer_cli.support.arrays import Array

WORKSPACE = object()
"""A placeholder, among a kernel's arguments, for the scratch memory given to the executor."""

_MAX_AXES = 8
_MAX_ELEMENTS = 2**31 - 2**20  # Most kernels count in 32 bits.


class CommandQueue:
    """An in-order OpenCL queue. With `profile`, it records each kernel's time."""

    def __init__(self, hardware: Hardware, profile: bool = False) -> None:
        cl, self.hardware, self._profile = pyopencl(), hardware, profile
        properties = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        self.native = cl.CommandQueue(hardware.context, hardware.device, properties)
        self._events: list[tuple[str, Any]] = []

    def enqueue(self, label: str, kernel: Any, items: Sequence[int], group: Sequence[int]) -> None:
        event = pyopencl().enqueue_nd_range_kernel(self.native, kernel, items, group)
        if self._profile:
            self._events.append((label, event))

    def write(self, tensor: Tensor, array: Array) -> None:
        """Upload an array into a dense tensor."""
        data = np.ascontiguousarray(array, tensor.dtype)
        pyopencl().enqueue_copy(self.native, tensor.memory.buffer, data)

    def read(self, tensor: Tensor) -> Array:
        """Wait for what has been enqueued, and download a tensor."""
        data, width = np.empty(tensor.memory.size, np.uint8), tensor.dtype.itemsize
        if data.size:
            with typed_errors():
                pyopencl().enqueue_copy(self.native, data, tensor.memory.buffer)
        strides = [stride * width for stride in tensor.strides]
        return np.ndarray(tensor.shape, tensor.dtype, data, tensor.start * width, strides)

    def timings(self) -> list[Timing]:
        """Return the times of the kernels that ran since the previous call."""
        self.native.finish()
        events, self._events = self._events, []
        return [Timing(label, (e.profile.end - e.profile.start) / 1e9) for label, e in events]


class Launch:
    """A kernel with its arguments, to run as `items` x `layers` work-items.

    `items` is rounded up to whole work-groups. So unless `group_size` is given and divides it, the
    kernel has to ignore the extra work-items.
    """

    def __init__(
        self,
        label: str,
        kernel: Any,
        arguments: Sequence[object],
        items: int,
        group_size: int | None = None,
        layers: int = 1,
    ) -> None:
        self.label, self._kernel, self._arguments = label, kernel, arguments
        self.memories = [value.memory for value in arguments if isinstance(value, Tensor)]
        hardware = self.memories[0].hardware
        group_size = group_size or min(hardware.default_group_size, hardware.group_limit(kernel))
        self._sizes = (-(-items // group_size) * group_size, layers), (group_size, 1)
        self._bound_workspace: object = WORKSPACE  # No real workspace, so the first run binds.

    def enqueue(self, workspace: Memory | None, queue: CommandQueue) -> None:
        if self._bound_workspace is not workspace:
            for index, value in enumerate(self._arguments):
                value = workspace if value is WORKSPACE else value
                self._kernel.set_arg(index, _to_argument(value))
            self._bound_workspace = workspace
        queue.enqueue(self.label, self._kernel, *self._sizes)


def _to_argument(value: object) -> Any:
    """Convert a tensor to its buffer, and a Python number to a 32-bit one."""
    if isinstance(value, Tensor | Memory):
        return (value.memory if isinstance(value, Tensor) else value).buffer
    if type(value) in (int, bool):
        return np.int32(value)  # type: ignore[arg-type]
    return np.float32(value) if type(value) is float else value


class Executor:
    """A configured operator: its launches, and the bytes of scratch memory that they need."""

    def __init__(self, *launches: Launch, workspace_size: int = 0) -> None:
        self.launches, self.workspace_size = launches, workspace_size

    def __call__(self, workspace: Memory | None, queue: CommandQueue) -> None:
        if (size := getattr(workspace, "size", 0)) < self.workspace_size:
            raise OperatorError(f"the workspace has {size} bytes, not {self.workspace_size}")
        with typed_errors():
            for launch in self.launches:
                launch.enqueue(workspace, queue)


def require(condition: object, message: str) -> None:
    if not condition:
        raise OperatorError(message)


def require_tensors(x: Any, out: Any) -> None:
    """Check that both are NumPy arrays, or both tensors on one OpenCL device."""
    for name, tensor in (("input", x), ("output", out)):
        if tensor is None:
            raise OperatorError(f"the {name} tensor is missing", OperatorError.MISSING)
        is_tensor = hasattr(tensor, "strides") and hasattr(tensor, "dtype")
        require(is_tensor, f"the {name} is a {type(tensor).__name__}, and not a tensor")
    on_one_device = getattr(x, "hardware", None) is getattr(out, "hardware", None)
    require(on_one_device, "the input and the output are on different devices")


def require_floats(*tensors: Tensor | None) -> None:
    for tensor in filter(None, tensors):
        require(tensor.dtype == np.float32, f"it takes float32, not {tensor.dtype}")
        require(tensor.size, "a tensor is empty")
        require(max(tensor.size, tensor.memory.size // 4) < _MAX_ELEMENTS, "a tensor is too large")


def pack_axes(values: Sequence[int], fill: int = 0) -> Array:
    """Pack a size or a stride for each axis as the struct `Axes` of common.cl."""
    require(len(values) <= _MAX_AXES, f"a tensor has more than {_MAX_AXES} separate axes")
    return np.array([*values, *[fill] * (_MAX_AXES - len(values))], np.int32)
