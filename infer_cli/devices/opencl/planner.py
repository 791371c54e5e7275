"""Collecting a graph's configured operators, and sharing memory among their tensors."""

from collections.abc import Iterable, Sequence

import numpy as np

from infer_cli.devices.opencl.elementwise import Function, elementwise
from infer_cli.devices.opencl.executors import Executor, Launch
from infer_cli.devices.opencl.hardware import Hardware
from infer_cli.devices.opencl.tensors import Memory, Tensor
from infer_cli.support.arrays import Array

Operand = Tensor | Array
"""On the device, or a constant."""


class MemoryPlan:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._launches: list[Launch] = []
        self._workspace_size = 0

    def add(self, operator: Executor, out: Tensor) -> Tensor:
        self._launches += operator.launches
        self._workspace_size = max(self._workspace_size, operator.workspace_size)
        return out

    def empty(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        return Tensor.empty(self.hardware, shape, order=order)

    def tensor(self, value: Operand | float) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return Tensor.from_array(self.hardware, np.array(value, np.float32, order="C"))

    def apply(
        self, function: Function, *operands: Operand | float, out: Tensor | None = None
    ) -> Tensor:
        tensors = [self.tensor(operand) for operand in operands]
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
        out = out or self.empty(shape, next((x.order for x in tensors if x.shape == shape), None))
        return self.add(elementwise(function, tensors, out), out)

    def dense(self, x: Operand, order: Sequence[int] | None = None) -> Tensor:
        x = self.tensor(x)
        return x if x.is_dense(order) else self.apply(Function(), x, out=self.empty(x.shape, order))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        result = x.reshaped(shape) or self.dense(x).reshaped(shape)
        assert result
        return result

    def finish(self, ends: Iterable[Tensor]) -> tuple[Executor, Memory]:
        """Give every tensor but `ends` a home, which passes on when its last reader is done."""
        own = {tensor.memory for tensor in ends}
        last = {memory: launch for launch in self._launches for memory in launch.memories}
        free: list[Memory] = []
        for launch in self._launches:
            passing = [
                m for m in dict.fromkeys(launch.memories) if not m.is_constant and m not in own
            ]
            for memory in passing:
                if memory.backing is memory:
                    fitting = [home for home in free if home.size >= memory.size]
                    home = min(fitting, key=lambda m: m.size, default=None)
                    free = [other for other in free if other is not home]
                    memory.backing = home or Memory(self.hardware, memory.size)
            free += [memory.backing for memory in passing if last[memory] is launch]
        size = self._workspace_size
        return Executor(*self._launches, workspace_size=size), Memory(self.hardware, size)
