"""Choosing every scale and integer weight, and putting a network's int8 form together."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from infer_cli.precision.calibration import Calibration, Ranges
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Network
from infer_cli.precision.plan import equalisation_groups, make_plan
from infer_cli.precision.qdq import Grid, Int8Weights, QdqWriter
from infer_cli.precision.rounding import LARGEST_WEIGHT, rounded
from infer_cli.support.arrays import Array

_SMALLEST_MAGNITUDE = 0.25  # Of the median channel's. A channel that was small may yet grow.
_MOST_HEADROOM = 3.0
_LARGEST_BIAS = 1 << 30
_ONE: Array = np.ones(1, np.float32)

Tick = Callable[[], object]  # Called after each step of the work, to show progress.


class Quantizer:
    """Quantises a network, with its channels equalised by a given amount.

    `equalisation` runs from 0, which leaves the channels as they are, to 1, at which each
    would fill the 8 bits and the weights would take on all their differences. The constructor
    rounds the weights, and calls `tick` after each layer.
    """

    def __init__(self, calibration: Calibration, equalisation: float, tick: Tick) -> None:
        self._network, self._calibration = calibration.network, calibration
        self._equalisation = equalisation
        self._layers = {layer.output: layer for layer in calibration.moments}
        self._weights: dict[Layer, Int8Weights] = {}
        self._divisors: dict[str, Array] = {}
        ranges = calibration.map_ranges
        for group in equalisation_groups(self._network, calibration.moments):
            if magnitudes := [ranges[name].magnitude for name in group if name in ranges]:
                self._divisors |= dict.fromkeys(group, self._divisors_for(np.max(magnitudes, 0)))
        layers = list(calibration.moments)
        with ThreadPoolExecutor(calibration.threads) as pool:
            for layer, weights in zip(layers, pool.map(self._rounded, layers)):
                self._weights[layer] = weights
                tick()

    def network(self, int8_layers: list[Layer]) -> Network:
        """Build the network with these layers in int8."""
        plan = make_plan(self._network, int8_layers)
        writer = QdqWriter({name: self._map_grid(source) for name, source in plan.items()})
        writer.quantize_if_planned(self._network.input.name)
        for node in self._network.body:
            layer = self._layers.get(node.output[0])
            if layer and layer.is_convolution and layer in int8_layers:
                writer.int8_convolution(layer, self._weights[layer])
            elif layer and layer.is_convolution:
                writer.float_convolution(layer, *self._rescaled(layer))
            elif layer and layer in int8_layers:
                writer.int8_matmul(layer, self._weights[layer], *self._input_scaling(layer))
            elif node.op_type == "GlobalAveragePool" and node.input[0] in self._divisors:
                writer.undo_equalisation(node, self._divisors[node.input[0]])
            else:
                writer.copy(node)
            for name in node.output:
                writer.quantize_if_planned(name)
        constants = self._network.constants | writer.constants
        return replace(self._network, body=writer.nodes, constants=constants)

    def _divisors_for(self, magnitude: Array) -> Array:
        """Return what to divide each channel by, given its largest magnitude."""
        if not (nonzero := magnitude[magnitude > 0]).size:
            return _ONE
        relative: Array = np.maximum(magnitude / np.median(nonzero), _SMALLEST_MAGNITUDE)
        return (relative**self._equalisation).astype(np.float32)

    def _grid(self, ranges: Ranges, divisors: Array) -> Grid:
        low, high = float((ranges.low / divisors).min()), float((ranges.high / divisors).max())
        if high - low < 1e-20:
            return Grid(1.0, 0)
        span = (high - low) * self._headroom(ranges, equalised=divisors.size > 1)
        return Grid(float(np.float32(span / 255)), round(-255 * low / (high - low)))

    def _headroom(self, ranges: Ranges, equalised: bool) -> float:
        """Return the factor by which to widen a range: clipping costs far more than coarser steps.

        Late channels respond to single classes, so new images activate new ones. How much shows in
        how far each half of the images exceeds the range that the other half would have chosen.
        """
        room = 1 + 0.8 / self._calibration.images**0.5
        for known, new in zip(ranges.halves, ranges.halves[::-1]):
            divisors = self._divisors_for(known) if equalised else _ONE
            if limit := float((known / divisors).max()):
                room = max(room, float((new / divisors).max()) / limit)
        return min(room, _MOST_HEADROOM)

    def _map_grid(self, name: str) -> Grid:
        return self._grid(self._calibration.map_ranges[name], self._divisors.get(name, _ONE))

    def _input_scaling(self, layer: Layer) -> tuple[Array, Grid]:
        """Return the divisors of a layer's input channels, and the grid that they then lie on."""
        if layer.is_convolution:
            divisors, grid = self._divisors.get(layer.input, _ONE), self._map_grid(layer.input)
        else:
            ranges = self._calibration.product_ranges[layer.input]
            divisors = self._divisors_for(ranges.magnitude)
            grid = self._grid(ranges, divisors)
        return np.broadcast_to(divisors, layer.groups * layer.weights.shape[1]), grid

    def _rescaled(self, layer: Layer) -> tuple[Array, Array]:
        """Return a layer's matrix and bias, adjusted for the divisors of its input and output."""
        matrix = layer.matrix * layer.per_row_value(self._input_scaling(layer)[0])[:, None]
        after = np.broadcast_to(self._divisors.get(layer.output, _ONE), len(layer.weights))
        return matrix / after.reshape(layer.groups, -1, 1), layer.bias / after

    def _rounded(self, layer: Layer) -> Int8Weights:
        (matrix, bias), moments = self._rescaled(layer), self._calibration.moments[layer]
        per_channel, grid = self._input_scaling(layer)
        divisors = layer.per_row_value(per_channel)
        # A channel with tiny weights needs coarser steps than they do, or its bias would overflow.
        least = np.abs(bias).reshape(layer.groups, -1, 1) / (grid.scale * _LARGEST_BIAS)
        scales = np.maximum(np.abs(matrix).max(2, keepdims=True) / LARGEST_WEIGHT, least)
        scales = np.maximum(scales, 1e-15).astype(np.float32)
        steps = matrix / scales
        integers = np.empty(steps.shape, np.int8)
        for number, block in enumerate(moments.blocks):
            covariance = moments.covariance(number)
            covariance /= divisors[:, block, None] * divisors[:, None, block]
            integers[:, :, block] = rounded(steps[:, :, block], covariance)
        # The bias makes up for what rounding changes in the output for the mean input.
        mean = (moments.mean / divisors).astype(np.float32)
        bias = bias + (((steps - integers) @ mean[:, :, None]) * scales).ravel()
        return Int8Weights(integers.reshape(layer.weights.shape), scales.ravel(), bias)
