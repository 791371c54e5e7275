"""Running a graph on stacks of inputs, one PyTorch call for each node."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda.operators import OPERATORS, aligned
from infer_cli.devices.interface import Config, Executable, Refusal, Tensors, Timing
from infer_cli.devices.lowering import MEASURING, Body, Lowered, Node, fused, measured
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.support.arrays import Array

Memo = dict[object, Any]
"""What has been worked out or uploaded for one set of shapes, so that a second run copies nothing
from the host, and can be captured as a CUDA graph."""

_MOST_MEMOS = 8
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_TYPES = "float16 float32 float64 uint8 int8 int16 int32 int64 bool".split()
_LAUNCHING = threading.RLock()


class Compiler:
    """It also works for PyTorch's CPU, which is how it is tested without a card."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._latest: tuple[Graph, Lowered] | None = None

    def refusals(self, graph: Graph) -> list[Refusal]:
        self._latest = graph, (lowered := Lowered(graph))

        def objection(node: Node) -> str | None:
            if node.operator == "If":
                return None
            if not (known := OPERATORS.get(node.operator)):
                return "no kernel"
            varying = {n for n, name in enumerate(node.inputs) if name in lowered.data}
            if varying.intersection(known.on_host):
                return "its shape or settings depend on the data"
            asked = replace(node, settings=node.settings | {"varying": varying})
            return known.objection(asked) if known.objection else None

        ends = (
            tensor for tensor in (*graph.inputs, *graph.outputs) if tensor.dtype.name not in _TYPES
        )
        return lowered.refusals(objection) or [
            Refusal("tensor", t.name, f"{t.dtype}") for t in ends
        ]

    def prepare(self, graph: Graph, config: Config) -> "Program":
        latest, self._latest = self._latest, None
        lowered = latest[1] if latest and latest[0] is graph else Lowered(graph)
        lowered.check()
        return Program(graph, lowered, config, self._device)


@contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        reason = (str(error).strip().splitlines() or [""])[0]
        if isinstance(error, torch.OutOfMemoryError) or any(
            sign in reason for sign in ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
        ):
            raise DeviceError("the GPU is out of memory", "out_of_memory") from None
        raise DeviceError(f"the model failed on the GPU: {reason}") from error


class Program(Executable):
    def __init__(
        self, graph: Graph, lowered: Lowered, config: Config, device: torch.device
    ) -> None:
        self.graph, self.config, self.device = graph, config, device
        self.narrow = torch.float16 if config.precision == "fp16" else torch.float32
        self._lowered, self._body = lowered, fused(lowered, ["Relu"])
        self._weights: dict[object, Tensor] = {}
        self._memos: dict[object, Memo] = {}
        self._events: list[tuple[str, Any, Any]] = []
        # In float16 the best two classes would often get the very same score.
        weighted = [node for node in self._body.nodes if node.operator in _WEIGHTED]
        self._head = weighted[-1] if weighted[1:] and weighted[-1].operator != "Conv" else None

    def run(self, inputs: Tensors) -> Tensors:
        key = tuple(sorted((name, array.shape) for name, array in inputs.items()))
        with typed_errors(), self.launching():
            self._memos[key] = memo = self._memos.pop(key, {})
            for old in list(self._memos)[:-_MOST_MEMOS]:
                del self._memos[old]
            stacks = {name: self.narrowed(self._upload(array)) for name, array in inputs.items()}
            results = zip(self.graph.outputs, self.evaluate(stacks, memo, self.config.profile))
            return {t.name: np.array(y[0].cpu().numpy(), t.dtype, order="C") for t, y in results}

    def narrowed(self, x: Tensor) -> Tensor:
        return x.to(self.narrow) if x.dtype == torch.float32 else x

    @contextmanager
    def launching(self) -> Iterator[None]:
        """PyTorch's settings belong to the process, so they are ours only while this is held."""
        backends, exact = torch.backends, {"allow_tf32": False, "benchmark": False}
        on_card: AbstractContextManager[Any] = nullcontext()
        if self.device.type == "cuda":
            on_card = torch.cuda.device(self.device)
        with _LAUNCHING, on_card, torch.inference_mode(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            before = backends.cuda.matmul.allow_tf32
            backends.cuda.matmul.allow_tf32 = False
            try:
                with backends.cudnn.flags(enabled=True, **exact):
                    yield
            finally:
                backends.cuda.matmul.allow_tf32 = before

    def evaluate(
        self, stacks: Mapping[str, Tensor], memo: Memo, timed: bool = False
    ) -> list[Tensor]:
        """The graph's outputs, as stacks. Call it inside `launching`."""
        values: dict[str, Any] = {**self._lowered.constants, **stacks}
        return [
            self._stack(name, values, None, memo)
            for name in self._run(self._body, values, memo, timed)
        ]

    def _run(self, body: Body, values: dict[str, Any], memo: Memo, timed: bool) -> list[str]:
        last_reader = {name: node for node in body.nodes for name in node.reads()}
        own = {name for node in body.nodes for name in node.outputs}.difference(body.outputs)
        for node in body.nodes:
            values.update(zip(node.outputs, self._results(node, values, memo, timed)))
            for name in own.intersection(node.reads()):
                if last_reader[name] is node:
                    values.pop(name, None)
        return body.outputs

    def _results(self, node: Node, values: dict[str, Any], memo: Memo, timed: bool) -> list[Any]:
        operands = [values[name] if name else None for name in node.inputs]
        stacks = [x for x in operands if isinstance(x, Tensor)]
        if node.operator == "If":
            if not stacks:
                names = self._run(node.branches[0 if operands[0] else 1], values, memo, timed)
                return [values[name] for name in names]
            # Each input of the stack has its own answer, so both branches run.
            sides = zip(*(self._run(branch, values, memo, timed) for branch in node.branches))
            pairs = ([self._stack(name, values, None, memo) for name in pair] for pair in sides)
            return [torch.where(*aligned(stacks[0].flatten(), *pair)) for pair in pairs]
        if stacks and node.operator in MEASURING:
            return [measured(node, stacks[0].shape[1:])]
        if not stacks:
            if node not in memo:
                memo[node] = self._lowered.fold(node, operands)
            return list(memo[node])

        known = OPERATORS[node.operator]
        if node.operator == "Mul" and node.inputs[0] == node.inputs[1]:  # A square, as Pow is.
            known = known._replace(kind="wide")
        floats = [x.dtype for x in stacks if x.is_floating_point()]
        common = max(floats, key=lambda dtype: dtype.itemsize, default=None)
        if known.kind and common and common != torch.float64:
            common = torch.float32 if known.kind == "wide" or node is self._head else self.narrow
        for place, (name, x) in enumerate(zip(node.inputs, operands)):
            if x is not None and place in known.on_host:
                operands[place] = x.tolist()
            elif x is not None:
                operands[place] = self._stack(name, values, common, memo, force=bool(known.kind))
        if timed:
            self._events.append((node.operator, start := _event(), end := _event()))
            start.record()
        result = known.function(*operands, **self._settings(node))
        if timed:
            end.record()
        return result if isinstance(result, list) else [result]

    def _settings(self, node: Node) -> dict[str, Any]:
        if node.operator == "Cast":
            return node.settings | {"narrow": self.narrow}
        if node.operator == "Split":
            return {"num_outputs": len(node.outputs)} | node.settings
        if node.operator == "DFT" and self._lowered.opset < 20:
            return {"axis": 1} | node.settings
        return node.settings

    def _stack(
        self,
        name: str,
        values: dict[str, Any],
        dtype: torch.dtype | None,
        memo: Memo,
        force: bool = False,
    ) -> Tensor:
        """A value on the device. Floats take `dtype`: by `force`, or else constants that fit it."""
        if isinstance(x := values[name], Tensor):
            return x.to(dtype) if force and x.is_floating_point() else x
        kept = self._weights if name in self._lowered.constants else memo
        if (key := (name, dtype, force)) not in kept:
            stack = self._upload(x)
            if dtype and stack.is_floating_point() and (force or _fits(x, dtype)):
                stack = stack.to(dtype)
            if force and stack.ndim == 5:
                stack = stack[0].contiguous(memory_format=torch.channels_last)[None]
            kept[key] = stack
        found: Tensor = kept[key]
        return found

    def _upload(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array, order="C", copy=True)).to(self.device)[None]

    def timings(self) -> list[Timing] | None:
        torch.cuda.synchronize(self.device)
        return [Timing(name, start.elapsed_time(end) / 1000) for name, start, end in self._events]

    def close(self) -> None:
        with _LAUNCHING:
            self._weights.clear()
            self._memos.clear()


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call,unused-ignore]


def _fits(constant: Array, dtype: torch.dtype) -> bool:
    """Whether float16 would keep it: not a mask of -1e9, nor an epsilon of 1e-12."""
    peak = float(np.abs(constant[np.isfinite(constant)]).max(initial=0))
    return dtype != torch.float16 or peak == 0 or 1e-4 < peak < 6e4
