"""Every operator's second phase: kernels whose arguments are known, ready to be enqueued."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl.hardware import Hardware, library, typed_errors
from infer_cli.devices.opencl.tensors import Memory, Tensor
from infer_cli.errors import OperatorError
from infer_cli.support.arrays import Array

WORKSPACE = object()
"""Among a launch's arguments, it stands for the workspace."""

_MOST_AXES = 8
_MOST_ELEMENTS = 2**31 - 2**20  # Most kernels count in 32 bits.


class Queue:
    """With `profile`, it keeps each kernel's event."""

    def __init__(self, hardware: Hardware, profile: bool = False) -> None:
        cl, self.hardware, self._profile = library(), hardware, profile
        properties = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        self.native = cl.CommandQueue(hardware.context, hardware.device, properties)
        self._events: list[tuple[str, Any]] = []

    def enqueue(self, label: str, kernel: Any, items: Sequence[int], group: Sequence[int]) -> None:
        event = library().enqueue_nd_range_kernel(self.native, kernel, items, group)
        if self._profile:
            self._events.append((label, event))

    def write(self, tensor: Tensor, array: Array) -> None:
        """Into a dense tensor."""
        library().enqueue_copy(
            self.native, tensor.memory.buffer, np.ascontiguousarray(array, tensor.dtype)
        )

    def read(self, tensor: Tensor) -> Array:
        """Wait for what has been enqueued, and fetch a tensor."""
        data, width = np.empty(tensor.memory.size, np.uint8), tensor.dtype.itemsize
        if data.size:
            with typed_errors():
                library().enqueue_copy(self.native, data, tensor.memory.buffer)
        strides = [stride * width for stride in tensor.strides]
        return np.ndarray(tensor.shape, tensor.dtype, data, tensor.start * width, strides)

    def timings(self) -> list[Timing]:
        """Those since it was last asked."""
        self.native.finish()
        events, self._events = self._events, []
        return [
            Timing(name, (event.profile.end - event.profile.start) / 1e9) for name, event in events
        ]


class Launch:
    """Without `group`, the kernel has to ignore work-items past `items`."""

    def __init__(
        self,
        hardware: Hardware,
        label: str,
        kernel: Any,
        arguments: Sequence[object],
        items: int,
        group: int | None = None,
        layers: int = 1,
    ) -> None:
        self.label, self._kernel, self._arguments = label, kernel, arguments
        group = group or min(hardware.group, hardware.items_for(kernel))
        self._sizes = (-(-items // group) * group, layers), (group, 1)
        self._bound_to: object = self

    @property
    def memories(self) -> list[Memory]:
        return [argument.memory for argument in self._arguments if isinstance(argument, Tensor)]

    def enqueue(self, workspace: Memory | None, queue: Queue) -> None:
        if self._bound_to is not workspace:
            for place, value in enumerate(self._arguments):
                self._kernel.set_arg(place, _native(workspace if value is WORKSPACE else value))
            self._bound_to = workspace
        queue.enqueue(self.label, self._kernel, *self._sizes)


def _native(value: object) -> Any:
    if isinstance(value, Tensor | Memory):
        return (value.memory if isinstance(value, Tensor) else value).buffer
    if type(value) in (int, bool):
        return np.int32(value)  # type: ignore[arg-type]
    return np.float32(value) if type(value) is float else value


class Executor:
    def __init__(self, launches: Sequence[Launch], workspace_size: int) -> None:
        self.launches, self._workspace_size = launches, workspace_size

    def __call__(self, workspace: Memory | None, queue: Queue) -> None:
        if (given := getattr(workspace, "size", 0)) < self._workspace_size:
            raise OperatorError(f"the workspace has {given} bytes, not {self._workspace_size}")
        with typed_errors():
            for launch in self.launches:
                launch.enqueue(workspace, queue)


class Configured(NamedTuple):
    """What an operator's first phase gives."""

    workspace_size: int
    executor: Executor


def configured(*launches: Launch, workspace_size: int = 0) -> Configured:
    return Configured(workspace_size, Executor(launches, workspace_size))


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise OperatorError(otherwise)


def require_floats(*tensors: Tensor | None) -> None:
    for tensor in filter(None, tensors):
        require(tensor.dtype == np.float32, f"it takes float32, not {tensor.dtype}")
        require(tensor.size, "a tensor is empty")
        require(max(tensor.size, tensor.memory.size // 4) < _MOST_ELEMENTS, "a tensor is too large")


def axes(values: Sequence[int], fill: int = 0) -> Array:
    """As `Axes` in common.cl."""
    require(len(values) <= _MOST_AXES, f"a tensor has more than {_MOST_AXES} separate axes")
    return np.array([*values, *[fill] * (_MOST_AXES - len(values))], np.int32)
