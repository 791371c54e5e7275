"""A device whose chip is NumPy. It has enough operators for a ResNet."""

import hashlib
import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from infer_cli.driver import (
    Config,
    Description,
    Device,
    DeviceError,
    Executable,
    Graph,
    ModelError,
    Refusal,
    Tensors,
    Timing,
)

Array = NDArray[Any]


def windows(
    x: Array, kernel: Any, fill: float, strides: Any = (1, 1), pads: Any = (0,) * 4
) -> Array:
    """Return every window, as images x channels x rows x columns x the kernel's two axes."""
    padded = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, tuple(kernel), (2, 3))
    return every[:, :, :: strides[0], :: strides[1]]


def conv(
    x: Array, w: Array, bias: Array | None = None, kernel_shape: Any = None, **how: Any
) -> Array:
    y: Array = np.tensordot(windows(x, w.shape[2:], 0, **how), w, ((1, 4, 5), (1, 2, 3)))
    return (y if bias is None else y + bias).transpose(0, 3, 1, 2)


KERNELS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Conv": conv,
    "MaxPool": lambda x, kernel_shape, **how: windows(x, kernel_shape, -np.inf, **how).max((4, 5)),
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "Flatten": lambda x: x.reshape(len(x), -1),
    "Gemm": lambda a, b, c=0, transB=0: a @ (b.T if transB else b) + c,
}
# The kernels know these attributes, and take any other only at this, its default.
KNOWN = {"kernel_shape", "strides", "pads", "transB"}
DEFAULTS: dict[str, Any] = {"group": 1, "dilations": [1, 1], "auto_pad": b"NOTSET", "ceil_mode": 0}
DEFAULTS |= {"axis": 1, "alpha": 1, "beta": 1, "transA": 0}


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Return the attributes of a node that are not at their defaults."""
    values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: value for name, value in values.items() if DEFAULTS.get(name) != value}


class Example(Device):
    """The driver, which the entry point in pyproject.toml names."""

    description = Description(
        name="example",
        vendor="infer-cli",
        type="other",
        detail=f"NumPy {np.__version__}",
        precisions=("fp32", "fp16"),
        dynamic_shapes=True,
        model_cache=True,
    )

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        model, refusals = graph.to_onnx().graph, []
        ranks = {tensor.name: len(tensor.dims) for tensor in model.initializer}
        for node in model.node:
            unknown = sorted(set(settings_of(node)) - KNOWN)
            if node.domain or node.op_type not in KERNELS or len(node.output) != 1:
                refusals.append(Refusal(node.op_type, node.name, "no kernel"))
            elif unknown:
                refusals.append(Refusal(node.op_type, node.name, f"no {', '.join(unknown)}"))
            elif node.op_type == "Conv" and ranks.get(node.input[1]) != 4:
                refusals.append(Refusal(node.op_type, node.name, "needs constant 2-D kernels"))
        return refusals

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        model = graph.to_onnx()
        try:
            onnx.checker.check_model(model, full_check=True)
        except Exception as error:
            raise ModelError(f"the model is invalid: {error}") from error
        steps = [(n.op_type, [*n.input], n.output[0], settings_of(n)) for n in model.graph.node]
        weights = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        if export_to:  # A real driver would save its compiled program here.
            program = {"of": fingerprint(model), "steps": steps, "weights": [*weights]}
            (export_to / "program.json").write_text(json.dumps(program))
            np.savez(export_to / "weights.npz", *weights.values())
        return Program(graph, config, steps, weights)

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        try:
            program = json.loads((folder / "program.json").read_text())
            if program["of"] != fingerprint(graph.to_onnx()):
                raise ValueError("it is another model's")
            with np.load(folder / "weights.npz") as saved:
                weights = dict(zip(program["weights"], saved.values(), strict=True))
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise DeviceError(f"cannot reload {folder}: {error}", "invalid_cache") from error
        return Program(graph, config, program["steps"], weights)


def fingerprint(model: onnx.ModelProto) -> str:
    return hashlib.sha256(model.SerializeToString()).hexdigest()


class Program(Executable):
    """A prepared model: a list of steps, each of which calls one kernel."""

    def __init__(self, graph: Graph, config: Config, steps: list[Any], weights: Tensors) -> None:
        self.outputs, self.config, self.steps, self.weights = graph.outputs, config, steps, weights
        self.recorded: list[Timing] = []

    def run(self, inputs: Tensors) -> Tensors:
        values = {**self.weights, **inputs}  # All that changes is here, so threads do not clash.
        for operator, operands, result, settings in self.steps:
            start = time.perf_counter()
            try:
                y = np.asarray(KERNELS[operator](*(values[x] for x in operands if x), **settings))
            except ValueError as error:
                raise DeviceError(f"{operator} failed: {error}", "invalid_input") from error
            # A chip in fp16 would keep each result in it.
            narrow = self.config.precision == "fp16" and y.dtype == np.float32
            values[result] = y.astype(np.float16).astype(np.float32) if narrow else y
            if self.config.profile:
                self.recorded.append(Timing(operator, time.perf_counter() - start))
        return {output.name: np.array(values[output.name]) for output in self.outputs}

    def timings(self) -> list[Timing]:
        return self.recorded
