"""The device: which nodes it takes, and a graph planned for each set of input shapes."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import (
    BatchingExecutable,
    Config,
    Description,
    Device,
    Executable,
    Refusal,
    Tensors,
    Timing,
)
from infer_cli.devices.lowering import MEASURING, Body, Lowered, Node, fused, measured
from infer_cli.devices.opencl.checks import MIN_TYPES
from infer_cli.devices.opencl.executors import CommandQueue
from infer_cli.devices.opencl.hardware import Hardware, list_devices, open_hardware, typed_errors
from infer_cli.devices.opencl.nodes import ACTIVATIONS, BUILDERS
from infer_cli.devices.opencl.planner import Planner
from infer_cli.devices.opencl.tensors import Tensor
from infer_cli.errors import DeviceError, OperatorError
from infer_cli.formats.graph import Graph

_MOST_PLANS = 4
_MOST_GATHERED = 256
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


class OpenCl(Device):
    def __init__(self, info: DeviceInfo) -> None:
        self._info, self._hardware = info, open_hardware(info)
        self.description = Description(
            name="opencl",
            vendor=self._hardware.device.vendor,
            type="gpu" if self._hardware.is_gpu else "other",
            detail=self._hardware.name,
            dynamic_shapes=True,
        )

    def count(self) -> int:
        return len(list_devices(self._info))

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        lowered = Lowered(graph)
        inferred = onnx.shape_inference.infer_shapes(lowered.model).graph
        shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in (*inferred.input, *inferred.value_info, *inferred.output)
        }
        others = {
            t.name: t.dtype.name for t in graph.inputs if t.dtype not in (np.float32, np.float16)
        }
        return lowered.refusals(lambda node: _objection(node, lowered, shapes, others))

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        (lowered := Lowered(graph)).check()
        return Program(self._hardware, graph, lowered, config)


def _objection(
    node: Node, lowered: Lowered, shapes: dict[str, list[int]], others: dict[str, str]
) -> str | None:
    """`shapes` has 0 for an unknown size. `others` has the types that are not floats."""
    operator, settings = node.operator, node.settings
    if operator not in BUILDERS:
        return "no kernel"
    shape, constants = (
        shapes.get(node.inputs[0], []),
        [lowered.constants.get(n) for n in node.inputs],
    )
    if kind := next((others[name] for name in node.inputs if name in others), None):
        others |= dict.fromkeys(node.outputs, kind)
        whole = operator == "ReduceMin" and set(shapes.get(node.outputs[0], [0])) <= {1}
        if operator != "Identity" and not (whole and kind in MIN_TYPES):
            return f"it takes no {kind}"
    if not lowered.data.isdisjoint(node.inputs[BUILDERS[operator].constant_from :]):
        return "its weights or settings depend on the data"
    if len(node.outputs) > 1 and operator != "Split":
        return "it has several results"
    if (
        operator in ("Conv", "MaxPool", "AveragePool")
        and (len(shape) or len(settings.get("kernel_shape", "hw")) + 2) != 4
    ):
        return "it is not in two dimensions"
    if (operator == "Cast" and settings["to"] not in _FLOATS) or settings.get("training_mode"):
        return "it does not give floats" if operator == "Cast" else "it is in training mode"
    if operator == "Pad" and settings.get("mode", "constant") != "constant":
        return f"its mode is {settings['mode']}"
    if operator == "Gather" and np.size(constants[1]) > _MOST_GATHERED:  # type: ignore[arg-type]
        return "it has too many indices"
    if operator == "DFT" and shape:
        length, axis = (*constants, None, None)[1:3]
        usual = settings.get("axis", 1 if lowered.opset < 20 else -2)
        count = shape[usual if axis is None else int(axis)] if length is None else int(length)
        if count & (count - 1) or (settings.get("inverse") and settings.get("onesided")):
            return f"it is not a radix-2 transform (its length is {count})"
    return None


class Plan:
    """Configured for one set of shapes. Running it only enqueues."""

    def __init__(self, hardware: Hardware, lowered: Lowered, body: Body, like: Tensors) -> None:
        planner = Planner(hardware)
        self.inputs = {
            name: Tensor.empty(hardware, x.shape, np.float32 if x.dtype == np.float16 else x.dtype)
            for name, x in like.items()
        }
        values: dict[str, Any] = {**lowered.constants, **self.inputs}
        for node in body.nodes:
            try:
                values.update(zip(node.outputs, self._build(planner, lowered, node, values)))
            except (OperatorError, ValueError, IndexError, ZeroDivisionError) as error:
                raise DeviceError(
                    f"{node.operator} ({node.name}) cannot run: {error}", "invalid_input"
                ) from None
        self.outputs = [values[name] for name in body.outputs]
        ends = [x for x in (*self.inputs.values(), *self.outputs) if isinstance(x, Tensor)]
        self.executor, self.workspace = planner.finish(ends)

    @staticmethod
    def _build(planner: Planner, lowered: Lowered, node: Node, values: dict[str, Any]) -> list[Any]:
        operands, settings = (
            [values[name] if name else None for name in node.inputs],
            dict(node.settings),
        )
        if not any(isinstance(x, Tensor) for x in operands):
            return lowered.fold(node, operands)
        if node.operator in MEASURING:
            return [measured(node, values[node.inputs[0]].shape)]
        if after := settings.get("activation"):
            bounds = (values[name] if name else None for name in after.inputs[1:])
            settings["activation"] = ACTIVATIONS[after.operator](*bounds, **after.settings)
        if node.operator == "Split":
            settings.setdefault("num_outputs", len(node.outputs))
        if node.operator == "DFT" and lowered.opset < 20:
            settings.setdefault("axis", 1)
        result = BUILDERS[node.operator].build(planner, *operands, **settings)
        return result if isinstance(result, list) else [result]


class Program(BatchingExecutable):
    def __init__(self, hardware: Hardware, graph: Graph, lowered: Lowered, config: Config) -> None:
        self._hardware, self._graph, self._lowered = hardware, graph, lowered
        self._body = fused(lowered, ACTIVATIONS)
        self.queue = CommandQueue(hardware, config.profile)
        self._plans: dict[object, Plan] = {}
        self._lock = threading.Lock()
        # A large GPU needs many pictures at once to fill it, and a board has no memory for them.
        self.best_batch_size = 32 if hardware.is_gpu and hardware.compute_units >= 64 else None

    def plan(self, like: Tensors) -> Plan:
        key = tuple(sorted((name, array.shape) for name, array in like.items()))
        found = self._plans.pop(key, None) or Plan(self._hardware, self._lowered, self._body, like)
        self._plans = {**dict(list(self._plans.items())[1 - _MOST_PLANS :]), key: found}
        return found

    def run(self, inputs: Tensors) -> Tensors:
        if not all(array.size for array in inputs.values()):
            raise DeviceError("opencl takes no empty tensors", "invalid_input")
        with self._lock, typed_errors():
            plan = self.plan(inputs)
            for name, tensor in plan.inputs.items():
                self.queue.write(tensor, inputs[name])
            plan.executor(plan.workspace, self.queue)
            results = [self.queue.read(y) if isinstance(y, Tensor) else y for y in plan.outputs]
        return {
            t.name: np.array(y, t.dtype, order="C") for t, y in zip(self._graph.outputs, results)
        }

    def timings(self) -> list[Timing]:
        return self.queue.timings()

    def close(self) -> None:
        with self._lock:
            self._plans.clear()
