"""The `opencl` device: the nodes that it takes, and how it builds and runs a graph."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from infer_cli.devices import interface
from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Config, Device, Executable, Refusal, Tensors, Timing
from infer_cli.devices.lowering import SHAPE_OPERATORS, LoweredGraph, shape_result
from infer_cli.devices.opencl.arithmetic import MIN_TYPES
from infer_cli.devices.opencl.executors import CommandQueue
from infer_cli.devices.opencl.hardware import Hardware, list_devices, open_hardware, typed_errors
from infer_cli.devices.opencl.nodes import ACTIVATIONS, BUILDERS
from infer_cli.devices.opencl.planner import MemoryPlan
from infer_cli.devices.opencl.tensors import Tensor
from infer_cli.errors import DeviceError, OperatorError
from infer_cli.formats.graph import Graph

_MAX_PLANS = 4
_MAX_GATHER_INDICES = 256
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


class OpenCl(Device):
    """An OpenCL device, which runs graphs in float32 with this package's own kernels."""

    def __init__(self, info: DeviceInfo) -> None:
        self._info, self._hardware = info, open_hardware(info)
        self.description = interface.Description(
            name="opencl",
            vendor=self._hardware.device.vendor,
            type="gpu" if self._hardware.is_gpu else "other",
            detail=self._hardware.name,
            dynamic_shapes=True,
        )

    def count(self) -> int:
        return len(list_devices(self._info))

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        lowered = LoweredGraph(graph)
        inferred = onnx.shape_inference.infer_shapes(lowered.model).graph
        shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in (*inferred.input, *inferred.value_info, *inferred.output)
        }
        floats = (np.float32, np.float16)
        non_floats = {t.name: t.dtype.name for t in graph.inputs if t.dtype not in floats}
        return lowered.refusals(lambda node: _objection(node, lowered, shapes, non_floats))

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        return OpenClProgram(self._hardware, graph, config)


def _objection(
    node: NodeProto, lowered: LoweredGraph, shapes: dict[str, list[int]], non_floats: dict[str, str]
) -> str | None:
    """Return why the device cannot run a node, or None if it can.

    `shapes` has 0 for an unknown size. `non_floats` has the dtype of each value that is not a
    float, and the node's outputs are added to it.
    """
    operator, settings = node.op_type, lowered.attributes(node)
    if operator not in BUILDERS:
        return "no kernel"
    shape = shapes.get(node.input[0], [])
    constants: list[Any] = [lowered.constants.get(name) for name in node.input]
    if dtype := next((non_floats[name] for name in node.input if name in non_floats), None):
        non_floats |= dict.fromkeys(node.output, dtype)
        is_global_min = operator == "ReduceMin" and set(shapes.get(node.output[0], [0])) <= {1}
        if operator != "Identity" and not (is_global_min and dtype in MIN_TYPES):
            return f"it takes no {dtype}"
    if not lowered.varying.isdisjoint(node.input[BUILDERS[operator].constant_from :]):
        return "its weights or settings depend on the data"
    if len(node.output) > 1 and operator != "Split":
        return "it has several results"
    if operator in ("Conv", "MaxPool", "AveragePool"):
        spatial_axes = len(shape) - 2 if shape else len(settings.get("kernel_shape", [1, 1]))
        if spatial_axes != 2:
            return "it is not in two dimensions"
    if (operator == "Cast" and settings["to"] not in _FLOATS) or settings.get("training_mode"):
        return "it does not give floats" if operator == "Cast" else "it is in training mode"
    if operator == "Pad" and settings.get("mode", "constant") != "constant":
        return f"its mode is {settings['mode']}"
    if operator == "Gather" and np.size(constants[1]) > _MAX_GATHER_INDICES:
        return "it has too many indices"
    if operator == "DFT" and shape:
        length, axis = (*constants, None, None)[1:3]
        axis = settings.get("axis", -2) if axis is None else int(axis)
        count = shape[axis] if length is None else int(length)
        if count & (count - 1) or (settings.get("inverse") and settings.get("onesided")):
            return f"it is not a radix-2 transform (its length is {count})"
    return None


class ConfiguredGraph:
    """A graph's kernels and tensors, set up for one set of input shapes so a run only enqueues."""

    def __init__(self, hardware: Hardware, lowered: LoweredGraph, example: Tensors) -> None:
        plan = MemoryPlan(hardware)
        self.inputs = {
            name: Tensor.empty(hardware, x.shape, np.float32 if x.dtype == np.float16 else x.dtype)
            for name, x in example.items()
        }
        values: dict[str, Any] = {**lowered.constants, **self.inputs}
        for node in lowered.nodes:
            try:
                values.update(zip(node.output, _build(plan, lowered, node, values)))
            except (OperatorError, ValueError, IndexError, ZeroDivisionError) as error:
                message = f"{node.op_type} ({node.name}) cannot run: {error}"
                raise DeviceError(message, "invalid_input") from None
        self.outputs = [values[name] for name in lowered.outputs]
        pinned = [x for x in (*self.inputs.values(), *self.outputs) if isinstance(x, Tensor)]
        self.executor, self.workspace = plan.finish(pinned)


def _build(
    plan: MemoryPlan, lowered: LoweredGraph, node: NodeProto, values: dict[str, Any]
) -> list[Any]:
    """Add a node's kernels to the plan, or compute it now on the host, and return its results."""
    operands = [values[name] if name else None for name in node.input]
    if not any(isinstance(x, Tensor) for x in operands):
        return lowered.fold(node, values)
    if node.op_type in SHAPE_OPERATORS:
        return [shape_result(node, values[node.input[0]].shape)]
    result = BUILDERS[node.op_type].build(plan, *operands, **lowered.attributes(node))
    return result if isinstance(result, list) else [result]


class OpenClProgram(interface.BatchingExecutable):
    """A graph on an OpenCL device. It stays configured for the last few sets of input shapes."""

    def __init__(self, hardware: Hardware, graph: Graph, config: Config) -> None:
        self._hardware, self._graph, self._lowered = hardware, graph, LoweredGraph(graph)
        self._lowered.check()
        self._lowered.fuse(ACTIVATIONS)
        self.queue = CommandQueue(hardware, config.profile)
        self._plans: dict[object, ConfiguredGraph] = {}
        self._lock = threading.Lock()
        # A large GPU needs many pictures at once to fill it, and a board has no memory for them.
        self.best_batch_size = 32 if hardware.is_gpu and hardware.compute_units >= 64 else None

    def plan(self, inputs: Tensors) -> ConfiguredGraph:
        """Return the graph configured for the shapes of these inputs."""
        key = tuple(sorted((name, array.shape) for name, array in inputs.items()))
        plan = self._plans.pop(key, None) or ConfiguredGraph(self._hardware, self._lowered, inputs)
        self._plans[key] = plan  # The most recently used comes last.
        self._plans = dict(list(self._plans.items())[-_MAX_PLANS:])
        return plan

    def run(self, inputs: Tensors) -> Tensors:
        if not all(array.size for array in inputs.values()):
            raise DeviceError("opencl takes no empty tensors", "invalid_input")
        with self._lock, typed_errors():
            plan = self.plan(inputs)
            for name, tensor in plan.inputs.items():
                self.queue.write(tensor, inputs[name])
            plan.executor(plan.workspace, self.queue)
            results = [self.queue.read(y) if isinstance(y, Tensor) else y for y in plan.outputs]
        outputs = zip(self._graph.outputs, results)
        return {info.name: np.array(y, info.dtype, order="C") for info, y in outputs}

    def timings(self) -> list[Timing]:
        return self.queue.timings()

    def close(self) -> None:
        with self._lock:
            self._plans.clear()
