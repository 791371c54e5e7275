"""Writing int8 layers as QuantizeLinear and DequantizeLinear around float operators.

That form is standard ONNX, and runtimes turn it into integer kernels. Every scale is a constant,
so no image's result depends on the others in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from infer_cli.formats.rewriting import attributes, copy_of
from infer_cli.precision.layers import Layer
from infer_cli.precision.scaling import Grid, Scaling
from infer_cli.support.arrays import Array


class Int8Weights(NamedTuple):
    """A layer's integer weights, with a scale and a float bias for each output."""

    integers: Array
    scales: Array
    bias: Array


class QdqWriter:
    """Collects the nodes and new constants of a network's int8 form, in running order."""

    def __init__(self, grids: dict[str, Grid], pads_channels: bool) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._grids, self._pads_channels = grids, pads_channels
        self._quantized: dict[str, str] = {}
        """The name that each quantised tensor has after its round trip through 8 bits."""

    def quantize_if_planned(self, name: str) -> None:
        if name in self._grids:
            self._quantized[name] = self._round_trip(name, self._grids[name])

    def copy(self, node: NodeProto) -> NodeProto:
        """Add a copy of a node that reads the quantised forms of its inputs, and return it."""
        self.nodes.append(copy := copy_of(node))
        copy.input[:] = [self._quantized.get(name, name) for name in node.input]
        return copy

    def undo_equalisation(self, node: NodeProto, divisors: Array) -> None:
        """Add a node that reads an equalised tensor, and scale its result back."""
        self.copy(node).output[0] = scaled = f"{node.output[0]}/equalised_channels"
        factors = self._constant(f"{scaled}/factors", divisors[:, None, None])
        self._op("Mul", node.output[0], scaled, factors)

    def spell_out_hard_sigmoid(self, node: NodeProto) -> None:
        """Add a HardSigmoid as a shift, a Clip and a product, which OpenVINO fuses with a layer."""
        name, settings = node.output[0], attributes(node)
        if (slope := settings.get("alpha", 0.2)) <= 0:
            self.copy(node)
            return
        values = {
            "shift": settings.get("beta", 0.5) / slope,
            "low": 0,
            "high": 1 / slope,
            "slope": slope,
        }
        shift, low, high, factor = (
            self._constant(f"{name}/{part}", np.array(value, np.float32))
            for part, value in values.items()
        )
        x = self._op(
            "Add", f"{name}/moved", self._quantized.get(node.input[0], node.input[0]), shift
        )
        self._op("Mul", name, self._op("Clip", f"{name}/clipped", x, low, high), factor)

    def float_convolution(self, layer: Layer, matrix: Array, bias: Array) -> None:
        self.copy(layer.node).input[1:] = [
            self._constant(f"{layer.output}/weights", matrix.reshape(layer.weights.shape)),
            self._constant(f"{layer.output}/bias", bias),
        ]

    def int8_convolution(self, layer: Layer, weights: Int8Weights, own: Scaling | None) -> None:
        """`own` is for a layer that quantises its input itself, and reads no planned map."""
        name, integers = layer.output, weights.integers
        grid = own.grid if own else self._grids[layer.input]
        x = self._own_input(layer, own) if own else self._quantized[layer.input]
        if self._pads_channels and layer.groups == 1 and (spare := 4 - integers.shape[1]) > 0:
            # onnxruntime's fast kernels take channels in fours, and a picture has three.
            pads = self._constant(f"{name}/pads", np.array([0] * 5 + [spare, 0, 0], np.int64))
            x = self._round_trip(self._op("Pad", f"{name}/padded", layer.input, pads), grid)
            integers = np.pad(integers, [(0, 0), (0, spare), (0, 0), (0, 0)])
        bias_scales = weights.scales * np.float32(grid.scale)
        bias = np.rint(weights.bias.astype(np.float64) / bias_scales).clip(-(2**31) + 1, 2**31 - 1)
        kernel = self._dequantized(f"{name}/weights", integers, weights.scales, 0)
        offsets = self._dequantized(f"{name}/bias", bias.astype(np.int32), bias_scales, 0)
        self.copy(layer.node).input[:] = [x, kernel, offsets]

    def int8_matmul(self, layer: Layer, weights: Int8Weights, scaling: Scaling) -> None:
        name, x = layer.output, self._own_input(layer, scaling)
        matrix = self._dequantized(f"{name}/weights", weights.integers.T, weights.scales, 1)
        product = self._op("MatMul", f"{name}/product", x, matrix)
        self.nodes[-1].name = layer.node.name
        self._op("Add", name, product, self._constant(f"{name}/bias", weights.bias))

    def _own_input(self, layer: Layer, scaling: Scaling) -> str:
        """Scale and quantise a layer's input. Layers that read the same tensor share this."""
        kind, shape = ("map", (1, -1, 1, 1)) if layer.is_convolution else ("rows", (-1,))
        name = f"{layer.input}/equalised_{kind}"
        if name not in self._quantized:
            factors = self._constant(f"{name}/factors", 1 / scaling.divisors.reshape(shape))
            x = self._op("Mul", name, self._quantized.get(layer.input, layer.input), factors)
            if scaling.offsets is not None:
                offsets = self._constant(f"{name}/offsets", scaling.offsets.reshape(shape))
                x = self._op("Add", f"{name}/shifted", x, offsets)
            self._quantized[name] = self._round_trip(x, scaling.grid)
        return self._quantized[name]

    def _round_trip(self, name: str, grid: Grid) -> str:
        scale = self._constant(f"{name}/scale", np.array(grid.scale, np.float32))
        zero = self._constant(f"{name}/zero", np.array(grid.zero, np.uint8))
        narrow = self._op("QuantizeLinear", f"{name}/uint8", name, scale, zero)
        return self._op("DequantizeLinear", f"{name}/rounded", narrow, scale, zero)

    def _dequantized(self, name: str, integers: Array, scales: Array, axis: int) -> str:
        zeros = np.zeros_like(scales, integers.dtype)
        parts = {"integers": integers, "scales": scales, "zeros": zeros}
        inputs = (self._constant(f"{name}/{part}", value) for part, value in parts.items())
        return self._op("DequantizeLinear", name, *inputs, axis=axis)

    def _constant(self, name: str, value: Array) -> str:
        self.constants[name] = value
        return name

    def _op(self, operator: str, name: str, *inputs: str, **settings: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **settings))
        return name
