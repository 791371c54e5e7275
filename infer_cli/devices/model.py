"""`Model`: the public way to run a graph on arrays."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infer_cli.devices.choosing import PreparedGraph, choose_device
from infer_cli.devices.context import Context, context_or_default
from infer_cli.devices.interface import Executable
from infer_cli.devices.registry import catching_driver_bugs
from infer_cli.errors import DeviceError, Error
from infer_cli.formats.graph import Graph, TensorInfo, shape_text


class Model:
    """A graph prepared on a device by `Model.build`. Several threads may call `predict`."""

    def __init__(self, graph: Graph, prepared: PreparedGraph) -> None:
        self.inputs = graph.inputs
        self.outputs = graph.outputs
        self.device = prepared.device
        self.precision = prepared.precision
        self.runs_on = prepared.runs_on
        self._executable: Executable | None = prepared.executable

    @classmethod
    def build(cls, graph: Graph, context: Context | None = None, *, streams: int = 1) -> Self:
        """Prepare `graph` on the first device of `context` that can run it.

        `streams` is how many threads will be inside `predict` at once; they share the
        context's threads.
        """
        if not isinstance(graph, Graph):
            raise Error(f"Model.build takes a Graph, not {graph!r}", hint="call infer_cli.load")
        if not isinstance(streams, Integral) or streams < 1:
            raise Error(f"streams must be a whole number from 1, not {streams!r}")
        return cls(graph, choose_device(graph, context_or_default(context), streams))

    def predict(self, inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Run on arrays given in the order of `self.inputs`, or by name."""
        executable = self.executable
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        names = [info.name for info in self.inputs]
        by_name = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
        if len(inputs) != len(names) or any(name not in by_name for name in names):
            got = ", ".join(inputs) if isinstance(inputs, Mapping) else f"{len(inputs)} array(s)"
            takes = "; ".join(map(str, self.inputs))
            raise DeviceError(f"the model takes {takes}, but got {got}", "invalid_input")
        arrays = {info.name: _checked_input(by_name[info.name], info) for info in self.inputs}
        with catching_driver_bugs(self.device):
            outputs = executable.run(arrays)
        if missing := [info.name for info in self.outputs if info.name not in outputs]:
            raise DeviceError(f"{self.device} gave no {', '.join(missing)}")
        return [outputs[info.name] for info in self.outputs]

    @property
    def executable(self) -> Executable:
        if self._executable is None:
            raise DeviceError("the model is closed", "closed")
        return self._executable

    def close(self) -> None:
        """Free the device now, without waiting for the garbage collector."""
        executable, self._executable = self._executable, None
        if executable:
            with catching_driver_bugs(self.device):
                executable.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked_input(value: ArrayLike, info: TensorInfo) -> NDArray[Any]:
    """Check an input's shape, and convert it to the model's type if its values fit."""
    array = np.asarray(value)
    shape = array.shape if info.shape is None else info.shape
    sizes_fit = all(want in (None, got) for want, got in zip(shape, array.shape))
    if array.ndim != len(shape) or not sizes_fit:
        actual, expected = shape_text(array.shape), shape_text(shape)
        message = f"input {info.name} has shape {actual}, but the model takes {expected}"
        hint = "add the batch axis with array[None]" if array.ndim < len(shape) else None
        raise DeviceError(message, "invalid_input", hint=hint)
    if array.dtype == info.dtype:
        return array
    if array.dtype.kind in "iu" and info.dtype.kind in "iu":
        if np.array_equal(converted := array.astype(info.dtype), array):
            return converted
    elif np.can_cast(array.dtype, info.dtype, "same_kind"):
        return array.astype(info.dtype)
    message = f"input {info.name} holds {array.dtype} values that do not fit in {info.dtype}"
    raise DeviceError(message, "invalid_input")
