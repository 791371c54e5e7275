"""`MemoryPlan`: a graph's kernel launches, and the buffers that their tensors share."""

from collections.abc import Iterable

import numpy as np

from infer_cli.devices.opencl.arithmetic import Function, elementwise
from infer_cli.devices.opencl.executors import Executor, Launch, require
from infer_cli.devices.opencl.hardware import Hardware
from infer_cli.devices.opencl.tensors import Memory, Order, Shape, Tensor
from infer_cli.support.arrays import Array

Operand = Tensor | Array  # A tensor on the device, or a constant on the host.


class MemoryPlan:
    """Collects kernel launches in order, and then lets short-lived tensors share buffers."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._launches: list[Launch] = []
        self._workspace_size = 0

    def add(self, operator: Executor, out: Tensor) -> Tensor:
        """Append an operator's launches, and return `out`, the tensor that they fill."""
        self._launches += operator.launches
        self._workspace_size = max(self._workspace_size, operator.workspace_size)
        return out

    def empty(self, shape: Shape, order: Order = None) -> Tensor:
        return Tensor.empty(self.hardware, shape, order=order)

    def tensor(self, value: Operand | float) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return Tensor.from_array(self.hardware, np.array(value, np.float32, order="C"))

    def apply(
        self, function: Function, *operands: Operand | float, out: Tensor | None = None
    ) -> Tensor:
        """Add an elementwise function. Its result has the layout of a full-sized operand."""
        tensors = [self.tensor(operand) for operand in operands]
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
        out = out or self.empty(shape, next((x.order for x in tensors if x.shape == shape), None))
        return self.add(elementwise(function, tensors, out), out)

    def dense(self, x: Operand, order: Order = None) -> Tensor:
        x = self.tensor(x)
        return x if x.is_dense(order) else self.apply(Function(), x, out=self.empty(x.shape, order))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        require(x.size, "a tensor is empty")
        result = x.reshaped(shape) or self.dense(x).reshaped(shape)  # A view, or else a copy.
        assert result
        return result

    def finish(self, pinned: Iterable[Tensor]) -> tuple[Executor, Memory]:
        """Return the executor and its workspace. A buffer is reused after its last reader."""
        unshared = {tensor.memory for tensor in pinned}
        last_use = {memory: launch for launch in self._launches for memory in launch.memories}
        free: list[Memory] = []
        for launch in self._launches:
            memories = dict.fromkeys(launch.memories)
            temporary = [m for m in memories if not m.is_constant and m not in unshared]
            for memory in temporary:
                if memory.backing is memory:
                    fitting = [buffer for buffer in free if buffer.size >= memory.size]
                    smallest = min(fitting, key=lambda m: m.size, default=None)
                    free = [buffer for buffer in free if buffer is not smallest]
                    memory.backing = smallest or Memory(self.hardware, memory.size)
            free += [memory.backing for memory in temporary if last_use[memory] is launch]
        size = self._workspace_size
        return Executor(*self._launches, workspace_size=size), Memory(self.hardware, size)
