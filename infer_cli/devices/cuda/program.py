"""Running a graph on stacks of inputs, one PyTorch call for each node."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from infer_cli.devices.cuda import warming
from infer_cli.devices.cuda.fusion import fused
from infer_cli.devices.cuda.operators import OPERATORS, aligned, arithmetic
from infer_cli.devices.interface import Config, Executable, Refusal, Tensors, Timing
from infer_cli.devices.lowering import SHAPE_OPERATORS, LoweredGraph, branches, shape_result
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.formats.rewriting import reads
from infer_cli.support.arrays import Array

Values = dict[str, Any]  # By name: a stack if it is on the card, and otherwise a NumPy array.
Memo = dict[object, Any]
"""The folded nodes and uploaded arrays for one set of input shapes. With them a second run copies
nothing from the host, and so can be captured as a CUDA graph."""

_MAX_MEMOS = 8
_LAYERS = ("Conv", "Gemm", "MatMul", "Linear")
_TINY, _HUGE = 1e-4, 6e4  # About the range in which float16 has its full precision.
_LAUNCHING = threading.RLock()
_Event: Any = torch.cuda.Event  # Untyped in some releases.


class Compiler:
    """Turns graphs into programs for a PyTorch device. Tests without a card give it the CPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._latest: tuple[Graph, LoweredGraph] | None = None
        """The graph that `refusals` saw last, so that `prepare` need not read it again."""

    def refusals(self, graph: Graph) -> list[Refusal]:
        if self._device.type == "cuda":
            warming.start_libraries(self._device)
        lowered = LoweredGraph(graph, prunes_tokens=True)
        self._latest = graph, lowered
        if refusals := lowered.refusals(lambda node: _objection(node, lowered.varying)):
            return refusals
        tensors = (*graph.inputs, *graph.outputs)
        unsupported = (t for t in tensors if t.dtype.name not in arithmetic.DTYPE_NAMES)
        return [Refusal("tensor", t.name, str(t.dtype)) for t in unsupported]

    def prepare(self, graph: Graph, config: Config) -> "Program":
        latest, self._latest = self._latest, None
        lowered = latest[1] if latest and latest[0] is graph else None
        lowered = lowered or LoweredGraph(graph, prunes_tokens=True)
        lowered.check()
        lowered.nodes = fused(lowered)
        lowered.fuse(["Relu", "Gelu"])
        return Program(graph, lowered, config, self._device)


def _objection(node: NodeProto, varying: set[str]) -> str | None:
    """Return why the device cannot run a node, or None if it can."""
    if node.op_type == "If":
        return None
    if not (operator := OPERATORS.get(node.op_type)):
        return "no kernel"
    computed = {position for position, name in enumerate(node.input) if name in varying}
    if computed.intersection(operator.on_host):
        return "its shape or settings depend on the data"
    if node.op_type in ("Conv", "ConvTranspose") and computed & {1, 2}:
        return "its weights are computed"
    return operator.objection(node) if operator.objection else None


@contextmanager
def typed_errors() -> Iterator[None]:
    """Turn PyTorch's errors into DeviceError."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        reason = (str(error).strip().splitlines() or [""])[0]
        signs = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
        if isinstance(error, torch.OutOfMemoryError) or any(sign in reason for sign in signs):
            raise DeviceError("the GPU is out of memory", "out_of_memory") from None
        raise DeviceError(f"the model failed on the GPU: {reason}") from error


@dataclass(eq=False)
class _Step:
    """A node, with what every run of it needs worked out beforehand."""

    node: NodeProto
    attributes: dict[str, Any]
    branches: list[tuple[list["_Step"], list[str]]]  # For an If: each branch's steps and outputs.
    last_reads: list[str]  # The values that no later step reads, whose memory can then be freed.


class Program(Executable):
    """A graph that is ready to run on a card."""

    def __init__(
        self, graph: Graph, lowered: LoweredGraph, config: Config, device: torch.device
    ) -> None:
        self.graph, self.config, self.device = graph, config, device
        self.narrow = torch.float16 if config.precision == "fp16" else torch.float32
        """The type in which the layers with weights compute."""
        self._lowered = lowered
        self._steps = self._schedule(lowered.nodes, lowered.outputs)
        self._weights: dict[object, Tensor] = {}
        self._memo_for = lru_cache(_MAX_MEMOS)(lambda shapes: Memo())
        self._events: list[tuple[str, Any, Any]] = []
        # The last layer stays in float32: in float16 the best two classes would often tie.
        layers = [step for step in self._steps if step.node.op_type in _LAYERS]
        self._head = layers[-1] if layers[1:] and layers[-1].node.op_type != "Conv" else None

    def _schedule(self, nodes: Sequence[NodeProto], outputs: list[str]) -> list[_Step]:
        steps, live = [], {name for node in nodes for name in node.output}.difference(outputs)
        for node in reversed(nodes):
            step = _Step(node, self._lowered.attributes(node), [], [*live & set(reads(node))])
            live.difference_update(step.last_reads)
            if node.op_type == "Cast":
                step.attributes["narrow"] = self.narrow
            for branch in branches(node).values():
                names = [value.name for value in branch.output]
                step.branches.append((self._schedule(branch.node, names), names))
            steps.append(step)
        return steps[::-1]

    def run(self, inputs: Tensors) -> Tensors:
        shapes = frozenset((name, array.shape) for name, array in inputs.items())
        with typed_errors(), self.launching():
            memo = self._memo_for(shapes)
            stacks = {name: self.narrowed(self._upload(array)) for name, array in inputs.items()}
            results = zip(self.graph.outputs, self.evaluate(stacks, memo, self.config.profile))
            return {t.name: np.array(y[0].cpu().numpy(), t.dtype, order="C") for t, y in results}

    def narrowed(self, x: Tensor) -> Tensor:
        return x.to(self.narrow) if x.dtype == torch.float32 else x

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Take a lock and apply our PyTorch settings, which are global, until the block ends."""
        backends = torch.backends
        on_card = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with _LAUNCHING, on_card, torch.inference_mode(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            before = backends.cuda.matmul.allow_tf32
            backends.cuda.matmul.allow_tf32 = False
            try:
                with backends.cudnn.flags(enabled=True, allow_tf32=False, benchmark=False):
                    yield
            finally:
                backends.cuda.matmul.allow_tf32 = before

    def evaluate(self, stacks: dict[str, Tensor], memo: Memo, timed: bool = False) -> list[Tensor]:
        """Run the graph and return its outputs as stacks. Call this inside `launching`."""
        values: Values = {**self._lowered.constants, **stacks}
        self._run(self._steps, values, memo, timed)
        return [self._stack(name, values, None, memo) for name in self._lowered.outputs]

    def _run(self, steps: list[_Step], values: Values, memo: Memo, timed: bool) -> None:
        for step in steps:
            run = self._run_if if step.branches else self._run_operator
            values.update(zip(step.node.output[:], run(step, values, memo, timed)))
            for name in step.last_reads:
                values.pop(name, None)

    def _run_if(self, step: _Step, values: Values, memo: Memo, timed: bool) -> list[Any]:
        condition = values[step.node.input[0]]
        if not isinstance(condition, Tensor):
            steps, outputs = step.branches[0 if condition else 1]
            self._run(steps, values, memo, timed)
            return [values[name] for name in outputs]
        sides = []  # Each input in the stack has its own condition, so both branches run.
        for steps, outputs in step.branches:
            self._run(steps, values, memo, timed)
            sides.append([self._stack(name, values, None, memo) for name in outputs])
        return [torch.where(*aligned(condition.flatten(), *pair)) for pair in zip(*sides)]

    def _run_operator(self, step: _Step, values: Values, memo: Memo, timed: bool) -> list[Any]:
        op_type, inputs = step.node.op_type, step.node.input[:]
        operands = [values[name] if name else None for name in inputs]
        stacks = [x for x in operands if isinstance(x, Tensor)]
        if not stacks:
            if step not in memo:
                memo[step] = self._lowered.fold(step.node, values)
            return list(memo[step])
        if op_type in SHAPE_OPERATORS:
            return [shape_result(step.node, stacks[0].shape[1:])]

        operator = OPERATORS[op_type]
        is_square = op_type == "Mul" and inputs[0] == inputs[1]  # It overflows as Pow does.
        precision = "wide" if is_square else operator.precision
        floats = [x.dtype for x in stacks if x.is_floating_point()]
        dtype = max(floats, key=lambda dtype: dtype.itemsize, default=None)
        if precision and dtype and dtype != torch.float64:
            dtype = torch.float32 if precision == "wide" or step is self._head else self.narrow
        for position, (name, x) in enumerate(zip(inputs, operands)):
            if x is not None and position in operator.on_host:
                operands[position] = x.tolist()
            elif isinstance(x, np.ndarray) and position in operator.addends and not x.any():
                operands[position] = None
            elif x is not None:
                force = bool(precision) or (op_type == "Concat" and _is_tiny(x))
                operands[position] = self._stack(name, values, dtype, memo, force)
        if timed:
            start, end = (_Event(enable_timing=True) for _ in range(2))
            self._events.append((op_type, start, end))
            start.record()
        result = operator.function(*operands, **step.attributes)
        if timed:
            end.record()
        return result if isinstance(result, list) else [result]

    def _stack(
        self, name: str, values: Values, dtype: torch.dtype | None, memo: Memo, force: bool = False
    ) -> Tensor:
        """Return a value as a stack on the card, uploading an array only the first time.

        With `force`, any float is cast to `dtype`. Without it, only arrays that fit `dtype` are.
        """
        if isinstance(x := values[name], Tensor):
            return x.to(dtype) if force and x.is_floating_point() else x
        uploads: dict[object, Tensor] = self._weights if name in self._lowered.constants else memo
        if (key := (name, dtype, force)) not in uploads:
            stack = self._upload(x)
            if dtype and stack.is_floating_point() and (force or _fits(x, dtype)):
                stack = stack.to(dtype)
            if force and stack.ndim == 5:
                stack = stack[0].contiguous(memory_format=torch.channels_last)[None]
            uploads[key] = stack
        return uploads[key]

    def _upload(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array, order="C", copy=True)).to(self.device)[None]

    def timings(self) -> list[Timing] | None:
        torch.cuda.synchronize(self.device)
        return [Timing(name, start.elapsed_time(end) / 1000) for name, start, end in self._events]

    def close(self) -> None:
        with _LAUNCHING:
            self._weights.clear()
            self._memo_for.cache_clear()


def _fits(constant: Array, dtype: torch.dtype) -> bool:
    """Return whether `dtype` can hold a constant. Float16 loses a -1e9 mask or a 1e-12 epsilon."""
    peak = float(np.abs(constant[np.isfinite(constant)]).max(initial=0))
    return dtype != torch.float16 or peak == 0 or _TINY < peak < _HUGE


def _is_tiny(value: Tensor | Array) -> bool:
    """Return whether this is a constant close to zero, as a ViT's class token can be.

    `_fits` would keep it in float32, and a Concat would then widen all the other tokens too.
    """
    return isinstance(value, np.ndarray) and bool(np.all(np.abs(value) <= _TINY))
