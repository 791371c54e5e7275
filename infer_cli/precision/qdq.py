"""Writing int8 layers as QuantizeLinear and DequantizeLinear around float operators.

That form is standard ONNX, and runtimes turn it into integer kernels. Every scale is a constant,
so no image's result depends on the others in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from infer_cli.precision.layers import Layer
from infer_cli.support.arrays import Array


class Grid(NamedTuple):
    """A byte b stands for (b - zero) * scale."""

    scale: float
    zero: int


class Weights(NamedTuple):
    integers: Array
    scales: Array
    """One for each output."""
    bias: Array


class Writer:
    def __init__(self, grids: dict[str, Grid]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._grids = grids
        self._through: dict[str, str] = {}
        """For a tensor that has been made 8-bit, the name of its value after that."""

    def arrive(self, name: str) -> None:
        if name in self._grids:
            self._through[name] = self._round_trip(name, self._grids[name])

    def copy(self, node: NodeProto) -> None:
        self.nodes.append(copy := NodeProto.FromString(node.SerializeToString()))
        copy.input[:] = [self._through.get(name, name) for name in node.input]

    def scaled_back(self, node: NodeProto, divisors: Array) -> None:
        self.copy(node)
        self.nodes[-1].output[0] = scaled = f"{node.output[0]}/equalised_channels"
        factors = self._constant(f"{scaled}/factors", divisors[:, None, None])
        self._op("Mul", node.output[0], scaled, factors)

    def float_convolution(self, layer: Layer, matrix: Array, bias: Array) -> None:
        self.copy(layer.node)
        self.nodes[-1].input[1:] = [
            self._constant(f"{layer.output}/weights", matrix.reshape(layer.weights.shape)),
            self._constant(f"{layer.output}/bias", bias),
        ]

    def convolution(self, layer: Layer, weights: Weights) -> None:
        name, grid = layer.output, self._grids[layer.input]
        x, integers = self._through[layer.input], weights.integers
        if layer.groups == 1 and (spare := 4 - integers.shape[1]) > 0:
            # The fast kernels take channels in fours, and a picture has three.
            pads = self._constant(f"{name}/pads", np.array([0] * 5 + [spare, 0, 0], np.int64))
            x = self._round_trip(self._op("Pad", f"{name}/padded", layer.input, pads), grid)
            integers = np.pad(integers, [(0, 0), (0, spare), (0, 0), (0, 0)])
        bias_scales = weights.scales * np.float32(grid.scale)
        bias = np.rint(weights.bias.astype(np.float64) / bias_scales).clip(-(2**31) + 1, 2**31 - 1)
        kernel = self._dequantized(f"{name}/weights", integers, weights.scales, 0)
        offsets = self._dequantized(f"{name}/bias", bias.astype(np.int32), bias_scales, 0)
        self.copy(layer.node)
        self.nodes[-1].input[:] = [x, kernel, offsets]

    def product(self, layer: Layer, weights: Weights, divisors: Array, grid: Grid) -> None:
        name, x = layer.output, f"{layer.input}/equalised"
        if x not in self._through:  # Layers that read the same tensor share this.
            factors = self._constant(f"{x}/factors", 1 / divisors)
            self._op("Mul", x, self._through.get(layer.input, layer.input), factors)
            self._through[x] = self._round_trip(x, grid)
        matrix = self._dequantized(f"{name}/weights", weights.integers.T, weights.scales, 1)
        product = self._op("MatMul", f"{name}/product", self._through[x], matrix)
        self.nodes[-1].name = layer.node.name
        self._op("Add", name, product, self._constant(f"{name}/bias", weights.bias))

    def _round_trip(self, name: str, grid: Grid) -> str:
        scale = self._constant(f"{name}/scale", np.array(grid.scale, np.float32))
        zero = self._constant(f"{name}/zero", np.array(grid.zero, np.uint8))
        narrow = self._op("QuantizeLinear", f"{name}/uint8", name, scale, zero)
        return self._op("DequantizeLinear", f"{name}/rounded", narrow, scale, zero)

    def _dequantized(self, name: str, integers: Array, scales: Array, axis: int) -> str:
        parts = {
            "integers": integers,
            "scales": scales,
            "zeros": np.zeros_like(scales, integers.dtype),
        }
        inputs = (self._constant(f"{name}/{part}", value) for part, value in parts.items())
        return self._op("DequantizeLinear", name, *inputs, axis=axis)

    def _constant(self, name: str, value: Array) -> str:
        self.constants[name] = value
        return name

    def _op(self, operator: str, name: str, *inputs: str, **settings: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **settings))
        return name
