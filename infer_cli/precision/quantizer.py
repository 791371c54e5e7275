"""Choosing every scale and integer weight, and putting a network's int8 form together."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import Layer
from infer_cli.precision.layouts import ONNXRUNTIME, Layout
from infer_cli.precision.network import Network
from infer_cli.precision.plan import equalisation_groups, joined_maps, make_plan
from infer_cli.precision.qdq import Int8Weights, QdqWriter
from infer_cli.precision.rounding import rounded
from infer_cli.precision.scaling import ONE, Equaliser, Scaling
from infer_cli.support.arrays import Array

USUAL_EQUALISATION = 0.65

_LARGEST_BIAS = 1 << 30

Tick = Callable[[], object]  # Called after each step of the work, to show progress.


class Quantizer:
    """Quantises a network, with its channels equalised by a given amount (see `Equaliser`).

    A layer reads either a feature map that is kept in 8 bits, or a float tensor through a quantiser
    of its own. The constructor rounds the weights, and calls `tick` after each layer.
    """

    def __init__(
        self,
        calibration: Calibration,
        equalisation: float,
        tick: Tick,
        layout: Layout = ONNXRUNTIME,
    ) -> None:
        self._network, self._calibration = calibration.network, calibration
        self._equalisation, self._layout = equalisation, layout
        layers, ranges = list(calibration.moments), calibration.map_ranges
        self._layers = {layer.output: layer for layer in layers}
        groups = equalisation_groups(self._network, layers)
        self._kept = set(ranges) if layout.quantizes_outputs else joined_maps(self._network, groups)
        self._equalisers: dict[str, Equaliser] = {}
        for group in groups:
            if members := [ranges[name] for name in group if name in ranges and name in self._kept]:
                equaliser = Equaliser(members, equalisation, calibration.images)
                self._equalisers |= dict.fromkeys(group, equaliser)
        self._inputs = {layer: self._input_scaling(layer) for layer in layers}
        self._weights: dict[Layer, Int8Weights] = {}
        with ThreadPoolExecutor(calibration.threads) as pool:
            for layer, weights in zip(layers, pool.map(self._rounded, layers)):
                self._weights[layer] = weights
                tick()

    def network(self, int8_layers: list[Layer]) -> Network:
        """Build the network with these layers in int8."""
        only = None if self._layout.quantizes_outputs else self._kept
        plan = make_plan(self._network, int8_layers, only)
        grids = {name: self._map_scaling(source).grid for name, source in plan.items()}
        writer = QdqWriter(grids, pads_channels=self._layout.device == "cpu")
        writer.quantize_if_planned(self._network.input.name)
        for node in self._network.body:
            layer = self._layers.get(node.output[0])
            if layer and layer in int8_layers and layer.is_convolution:
                own = None if layer.input in self._kept else self._inputs[layer]
                writer.int8_convolution(layer, self._weights[layer], own)
            elif layer and layer in int8_layers:
                writer.int8_matmul(layer, self._weights[layer], self._inputs[layer])
            elif layer and layer.is_convolution:
                writer.float_convolution(layer, *self._rescaled(layer, self._divisors(layer.input)))
            elif node.op_type == "GlobalAveragePool" and node.input[0] in self._equalisers:
                writer.undo_equalisation(node, self._divisors(node.input[0]))
            elif node.op_type == "HardSigmoid" and self._layout.device == "openvino":
                writer.spell_out_hard_sigmoid(node)
            else:
                writer.copy(node)
            for name in node.output:
                writer.quantize_if_planned(name)
        constants = self._network.constants | writer.constants
        return replace(self._network, body=writer.nodes, constants=constants)

    def input_noise(self, layer: Layer) -> float:
        """Estimate the variance that rounding its input adds to a layer's output, as a share."""
        scaling, moments, matrix = (
            self._inputs[layer],
            self._calibration.moments[layer],
            layer.matrix,
        )
        steps = layer.per_row_value(scaling.divisors * scaling.grid.scale)
        noise = float((matrix**2 @ steps[:, :, None] ** 2).sum()) / 12
        parts = (matrix[:, :, block] for block in moments.blocks)
        signal = sum(
            float((part @ moments.covariance(n) * part).sum()) for n, part in enumerate(parts)
        )
        return noise / signal if signal > noise else 1.0

    def _divisors(self, name: str) -> Array:
        """Return what the weights that produce a feature map divide its channels by."""
        return self._equalisers[name].divisors if name in self._equalisers else ONE

    def _map_scaling(self, name: str) -> Scaling:
        ranges, images = self._calibration.map_ranges[name], self._calibration.images
        return (self._equalisers.get(name) or Equaliser([ranges], 0, images)).scaling(ranges)

    def _input_scaling(self, layer: Layer) -> Scaling:
        """Return how a layer's input becomes 8-bit. It is alike for all readers of one kind."""
        calibration, name = self._calibration, layer.input
        if layer.is_convolution and name in self._kept:
            return self._map_scaling(name)
        by_name = calibration.map_ranges if layer.is_convolution else calibration.product_ranges
        readers = [other for other in self._layers.values() if other.input == name]
        # Each channel of a depthwise convolution has its own scale, so equalising costs it nothing.
        is_free = all(reader.is_depthwise for reader in readers) and self._equalisation > 0
        amount = 1 if is_free else self._equalisation
        equaliser = Equaliser([by_name[name]], amount, calibration.images)
        # Padding would not get the offsets, and onnxruntime would take a further pass to add them.
        if self._layout.quantizes_outputs or any(reader.is_padded for reader in readers):
            return equaliser.scaling(by_name[name])
        return equaliser.shifted_scaling(by_name[name])

    def _rescaled(self, layer: Layer, divisors: Array) -> tuple[Array, Array]:
        """Return a layer's matrix and bias, adjusted for the divisors of its input and output."""
        matrix = layer.matrix * layer.per_row_value(divisors)[:, None]
        after = np.broadcast_to(self._divisors(layer.output), len(layer.weights))
        matrix /= after.reshape(layer.groups, -1, 1)
        return matrix, layer.bias / after

    def _rounded(self, layer: Layer) -> Int8Weights:
        scaling, moments = self._inputs[layer], self._calibration.moments[layer]
        matrix, bias = self._rescaled(layer, scaling.divisors)
        divisors, largest = layer.per_row_value(scaling.divisors), self._layout.largest_weight
        # A channel with tiny weights needs coarser steps than they do, or its bias would overflow.
        least = np.abs(bias).reshape(layer.groups, -1, 1) / (scaling.grid.scale * _LARGEST_BIAS)
        scales = np.maximum(np.abs(matrix).max(2, keepdims=True) / largest, least)
        scales = np.maximum(scales, 1e-15).astype(np.float32)
        steps = matrix / scales
        integers = np.empty(steps.shape, np.int8)
        for number, block in enumerate(moments.blocks):
            covariance = moments.covariance(number)
            covariance /= divisors[:, block, None] * divisors[:, None, block]
            integers[:, :, block] = rounded(steps[:, :, block], covariance, largest)
        # The bias makes up for what rounding changes in the output for the mean input.
        mean = (moments.mean / divisors).astype(np.float32)
        correction = (steps - integers) @ mean[:, :, None]
        if scaling.offsets is not None:
            correction -= integers @ layer.per_row_value(scaling.offsets)[:, :, None]
        bias = bias + (correction * scales).ravel()
        return Int8Weights(integers.reshape(layer.weights.shape), scales.ravel(), bias)
