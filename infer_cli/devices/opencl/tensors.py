"""Strided tensors in device memory. Transposing, slicing and broadcasting copy nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from infer_cli.devices.opencl.hardware import Hardware, pyopencl
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array

Shape = Sequence[int]
Order = Sequence[int] | None  # The axes as they lie in memory, outermost first. None is row-major.
CHANNELS_LAST = (0, 2, 3, 1)


class Memory:
    """A device buffer, allocated on first use. One that starts with `contents` is a constant."""

    def __init__(self, hardware: Hardware, size: int, contents: Array | None = None) -> None:
        if size > (limit := hardware.max_buffer_bytes):
            message = f"a tensor of {size:,} bytes is over this device's limit of {limit:,}"
            raise DeviceError(message, "out_of_memory")
        self.hardware, self.size, self.is_constant = hardware, size, contents is not None
        self.backing = self
        """Whose buffer to use. The planner shares one among tensors that are never live at once."""
        self._contents, self._buffer = contents, None

    @property
    def buffer(self) -> Any:
        if self.backing is not self:
            return self.backing.buffer
        if self._buffer is None:
            cl, contents, context = pyopencl(), self._contents, self.hardware.context
            if contents is None or not self.size:
                self._buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, max(self.size, 16))
            else:
                self._buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)
            self._contents = None
        return self._buffer


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of a `Memory`. `strides` and the offset `start` count elements, not bytes."""

    memory: Memory
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int = 0

    @classmethod
    def empty(
        cls, hardware: Hardware, shape: Shape, dtype: DTypeLike = np.float32, order: Order = None
    ) -> Self:
        memory = Memory(hardware, math.prod(shape) * np.dtype(dtype).itemsize)
        return cls(memory, np.dtype(dtype), tuple(shape), _dense_strides(shape, order))

    @classmethod
    def from_array(cls, hardware: Hardware, array: Array) -> Self:
        """Make a tensor with the array's strides, over a copy of the memory that it spans."""
        width = array.itemsize
        if not array.size or any(stride % width for stride in array.strides):
            array = array.copy()
        strides = tuple(stride // width for stride in array.strides)
        ends = [stride * (size - 1) for stride, size in zip(strides, array.shape)]
        lowest = array[(..., *(slice(-1, None) if end < 0 else slice(1) for end in ends))]
        count = sum(map(abs, ends)) + 1 if array.size else 0
        span = np.lib.stride_tricks.as_strided(lowest.view(f"V{width}"), (count,), (width,))
        memory = Memory(hardware, span.nbytes, span.view(np.uint8))
        return cls(memory, array.dtype, array.shape, strides, -sum(end for end in ends if end < 0))

    @property
    def hardware(self) -> Hardware:
        return self.memory.hardware

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The order of the axes in memory. A result in the same order is quickest to compute."""
        if len(self.shape) == 4 and self.is_dense(CHANNELS_LAST):
            return CHANNELS_LAST
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def is_dense(self, order: Order = None) -> bool:
        """Whether the elements lie in `order` from the buffer's start, with no gaps."""
        axes = zip(self.shape, self.strides, _dense_strides(self.shape, order))
        return not self.start and all(size == 1 or step == dense for size, step, dense in axes)

    def transposed(self, order: Sequence[int]) -> Self:
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def broadcast(self, shape: Shape) -> Self:
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        new_axes = (0,) * (len(shape) - len(self.shape))
        strides = (stride if size > 1 else 0 for stride, size in zip(self.strides, self.shape))
        return replace(self, shape=tuple(shape), strides=(*new_axes, *strides))

    def sliced(self, axis: int, part: slice) -> Self:
        shape, strides, kept = [*self.shape], [*self.strides], range(self.shape[axis])[part]
        start = self.start + kept.start * strides[axis]
        shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), start=start)

    def reshaped(self, shape: Shape) -> Self | None:
        """Return a view of another shape, or None if that would need a copy."""
        runs, strides = collapsed(self.shape, self.strides), []
        remaining, step = 1, 1
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, (step,) = runs.pop(0)
            if remaining % size:
                return None
            strides.append(step)
            remaining, step = remaining // size, step * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))


def _dense_strides(shape: Shape, order: Order) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def collapsed(shape: Shape, *strides: Sequence[int]) -> list[tuple[int, tuple[int, ...]]]:
    """Merge adjacent axes where all `strides` allow. Return (size, strides), innermost first."""
    runs: list[tuple[int, tuple[int, ...]]] = []
    for size, *steps in reversed(list(zip(shape, *strides))):
        if size == 1:
            continue
        if runs and steps == [runs[-1][0] * step for step in runs[-1][1]]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, tuple(steps)))
    return runs
