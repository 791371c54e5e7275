"""Choosing every scale and integer weight, and putting a network's int8 form together."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from infer_cli.precision.calibration import Calibration, Ranges
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Network
from infer_cli.precision.plan import families, make_plan
from infer_cli.precision.qdq import Grid, Weights, Writer
from infer_cli.precision.rounding import LARGEST_WEIGHT, rounded
from infer_cli.support.arrays import Array

_QUIETEST = 0.25  # Of the median channel. One that has kept quiet so far may not always.
_MOST_ROOM = 3.0
_LARGEST_BIAS = 1 << 30
_ONE: Array = np.ones(1, np.float32)


class Quantizer:
    """`equalisation` runs from 0, which leaves the channels as they are, to 1, at which each
    would fill the 8 bits and the weights would take on all their differences.
    """

    def __init__(self, network: Network, seen: Calibration, equalisation: float) -> None:
        self._network, self._seen, self._equalisation = network, seen, equalisation
        self._layers = {layer.output: layer for layer in seen.moments}
        self._weights: dict[Layer, Weights] = {}
        self._divisors: dict[str, Array] = {}
        for family in families(network, seen.moments):
            if reaches := [seen.maps[name].reach for name in family if name in seen.maps]:
                self._divisors |= dict.fromkeys(family, self._equalising(np.max(reaches, 0)))

    def round_weights(self, threads: int, tick: Callable[[], object]) -> None:
        layers = list(self._layers.values())
        with ThreadPoolExecutor(threads) as pool:
            for layer, weights in zip(layers, pool.map(self._rounded, layers)):
                self._weights[layer] = weights
                tick()

    def network(self, chosen: list[Layer]) -> Network:
        """The network with these layers in int8."""
        tensors = make_plan(self._network, chosen).tensors
        writer = Writer({name: self._map_grid(source) for name, source in tensors.items()})
        writer.arrive(self._network.input.name)
        for node in self._network.body:
            layer = self._layers.get(node.output[0])
            if layer and layer.is_convolution:
                if layer in chosen:
                    writer.convolution(layer, self._weights[layer])
                else:
                    writer.float_convolution(layer, *self._rescaled(layer))
            elif layer and layer in chosen:
                writer.product(layer, self._weights[layer], *self._input_of(layer))
            elif node.op_type == "GlobalAveragePool" and node.input[0] in self._divisors:
                writer.scaled_back(node, self._divisors[node.input[0]])
            else:
                writer.copy(node)
            for name in node.output:
                writer.arrive(name)
        return self._network.with_body(writer.nodes, writer.constants)

    def _equalising(self, reach: Array) -> Array:
        """What to divide each channel by."""
        if not (lively := reach[reach > 0]).size:
            return _ONE
        divisors: Array = np.maximum(reach / np.median(lively), _QUIETEST) ** self._equalisation
        return divisors.astype(np.float32)

    def _grid(self, ranges: Ranges, divisors: Array) -> Grid:
        low, high = float((ranges.low / divisors).min()), float((ranges.high / divisors).max())
        if high - low < 1e-20:
            return Grid(1.0, 0)
        span = (high - low) * self._room(ranges, equalised=divisors.size > 1)
        return Grid(float(np.float32(span / 255)), round(-255 * low / (high - low)))

    def _room(self, ranges: Ranges, equalised: bool) -> float:
        """Clipping a rare large value costs far more than coarser steps, so leave room for one.

        Late channels answer to single classes, and new images wake new ones. How far shows in
        what each half of the images does to the range that the other half would have chosen.
        """
        room = 1 + 0.8 / self._seen.images**0.5
        for known, new in zip(ranges.halves, ranges.halves[::-1]):
            divisors = self._equalising(known) if equalised else _ONE
            if limit := float((known / divisors).max()):
                room = max(room, float((new / divisors).max()) / limit)
        return min(room, _MOST_ROOM)

    def _map_grid(self, name: str) -> Grid:
        return self._grid(self._seen.maps[name], self._divisors.get(name, _ONE))

    def _input_of(self, layer: Layer) -> tuple[Array, Grid]:
        """What each of its input's channels is divided by, and the grid that they then lie on."""
        if layer.is_convolution:
            divisors, grid = self._divisors.get(layer.input, _ONE), self._map_grid(layer.input)
        else:
            divisors = self._equalising((ranges := self._seen.vectors[layer.input]).reach)
            grid = self._grid(ranges, divisors)
        return np.broadcast_to(divisors, layer.groups * layer.weights.shape[1]), grid

    def _rescaled(self, layer: Layer) -> tuple[Array, Array]:
        """The matrix and bias that go with the divisors on both sides."""
        matrix = layer.matrix * layer.spread(self._input_of(layer)[0])[:, None]
        after = np.broadcast_to(self._divisors.get(layer.output, _ONE), len(layer.weights))
        return matrix / after.reshape(layer.groups, -1, 1), layer.bias / after

    def _rounded(self, layer: Layer) -> Weights:
        (matrix, bias), moments = self._rescaled(layer), self._seen.moments[layer]
        per_channel, grid = self._input_of(layer)
        divisors = layer.spread(per_channel)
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
        # What rounding changes for the mean input, the bias puts back.
        mean = (moments.mean / divisors).astype(np.float32)
        bias = bias + (((steps - integers) @ mean[:, :, None]) * scales).ravel()
        return Weights(integers.reshape(layer.weights.shape), scales.ravel(), bias)
