"""Tensors on the device. A view changes only strides, and memory is taken when first needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from infer_cli.devices.opencl.hardware import Hardware, library
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array

CHANNELS_LAST = (0, 2, 3, 1)


class Memory:
    def __init__(self, hardware: Hardware, size: int, contents: Array | None = None) -> None:
        if size > hardware.largest_buffer:
            raise DeviceError(
                f"a tensor of {size:,} bytes is over this device's limit of "
                f"{hardware.largest_buffer:,}",
                "out_of_memory",
            )
        self.hardware, self.size, self.is_constant = hardware, size, contents is not None
        self.home = self
        """A plan lets tensors that are never needed at once share one memory."""
        self._contents, self._buffer = contents, None

    @property
    def buffer(self) -> Any:
        if self.home is not self:
            return self.home.buffer
        if self._buffer is None:
            cl, contents, context = library(), self._contents, self.hardware.context
            if contents is None or not self.size:
                self._buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, max(self.size, 16))
            else:
                self._buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents)
            self._contents = None
        return self._buffer


@dataclass(frozen=True, eq=False)
class Tensor:
    memory: Memory
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, as is `start`."""
    start: int = 0

    @classmethod
    def empty(
        cls,
        hardware: Hardware,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        order: Sequence[int] | None = None,
    ) -> Self:
        """`order` has the axes as they lie in memory, the outermost first."""
        memory = Memory(hardware, math.prod(shape) * np.dtype(dtype).itemsize)
        return cls(memory, np.dtype(dtype), tuple(shape), _dense(shape, order))

    @classmethod
    def of(cls, hardware: Hardware, array: Array) -> Self:
        """The memory that an array spans goes over as it lies, and a view stays a view."""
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
        """The order that a result should have, to be made from this without jumping about."""
        if len(self.shape) == 4 and self.is_dense(CHANNELS_LAST):
            return CHANNELS_LAST
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        wanted = zip(self.shape, self.strides, _dense(self.shape, order))
        return not self.start and all(size == 1 or got == want for size, got, want in wanted)

    def transposed(self, order: Sequence[int]) -> Self:
        shape, strides = (
            tuple(part[axis] for axis in order) for part in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> Self:
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        own = (stride * (size > 1) for stride, size in zip(self.strides, self.shape))
        return replace(
            self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(self.shape)), *own)
        )

    def sliced(self, axis: int, part: slice) -> Self:
        shape, strides, kept = [*self.shape], [*self.strides], range(self.shape[axis])[part]
        start = self.start + kept.start * strides[axis]
        shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), start=start)

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """None if it would take a copy."""
        runs, strides = collapsed(self.shape, self.strides), []
        left, step = 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (step,) = runs.pop(0)
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))


def _dense(shape: Sequence[int], order: Sequence[int] | None) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def collapsed(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, tuple[int, ...]]]:
    """Each size with its strides, innermost first, with axes joined where all the strides allow."""
    runs: list[tuple[int, tuple[int, ...]]] = []
    for size, *steps in reversed(list(zip(shape, *strides))):
        if size == 1:
            continue
        if runs and steps == [runs[-1][0] * step for step in runs[-1][1]]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, tuple(steps)))
    return runs
