"""Running the float model to record each tensor's range and each layer's input covariance."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from infer_cli.formats.rewriting import attributes
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Batch, Network
from infer_cli.precision.plan import make_plan
from infer_cli.support.arrays import Array

_ROWS_PER_BATCH = 200
# Below these inputs, the activations give zero or next to it.
_FLOORS = {("HardSwish",): -3.0, ("HardSigmoid", "Mul"): -3.0, ("Sigmoid", "Mul"): -8.0}


def _finite(x: Array) -> Array:
    return x if np.isfinite(x).all() else np.nan_to_num(x, posinf=0, neginf=0)


class Ranges:
    """The least and the greatest value seen in each channel, widened to include zero."""

    def __init__(self, channel_axis: int) -> None:
        self._axis = channel_axis
        self.low: Array = np.zeros(1, np.float32)
        self.high: Array = np.zeros(1, np.float32)
        self.halves: list[Array] = []
        """The greatest values again, for the even and the odd batches apart."""
        self._batches = 0

    def add(self, x: Array) -> None:
        others = tuple(axis for axis in range(x.ndim) if axis != self._axis % x.ndim)
        high = _finite(x.max(others))
        self.low = np.minimum(self.low, _finite(x.min(others)))
        self.high = np.maximum(self.high, high)
        if len(self.halves) < 2:
            self.halves.append(np.zeros_like(high))
        np.maximum(half := self.halves[self._batches % 2], high, out=half)
        self._batches += 1

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))


class Moments:
    """The mean of a layer's input rows, and their covariance in blocks along its diagonal."""

    def __init__(self, layer: Layer, widest_block: int) -> None:
        groups, _, width = layer.matrix.shape
        size = math.ceil(width / math.ceil(width / widest_block))
        self.blocks = [slice(at, min(at + size, width)) for at in range(0, width, size)]
        self._layer = layer
        self._random = np.random.default_rng(0)
        self._count = 0
        self.multiplications_per_batch = 0.0
        self._sums = np.zeros((groups, width))
        sizes = (block.stop - block.start for block in self.blocks)
        self._products = [np.zeros((groups, size, size), np.float32) for size in sizes]

    def add(self, x: Array) -> None:
        rows = _finite(self._layer.sample_rows(x, _ROWS_PER_BATCH, self._random))
        self._count += rows.shape[1]
        self.multiplications_per_batch = self._layer.multiplications(x)
        self._sums += rows.sum(1)
        for block, products in zip(self.blocks, self._products):
            part = np.ascontiguousarray(rows[:, :, block])
            products += part.transpose(0, 2, 1) @ part

    @property
    def mean(self) -> Array:
        return self._sums / self._count

    def covariance(self, number: int) -> Array:
        mean = self.mean[:, self.blocks[number]]
        return np.asarray(self._products[number] / self._count - mean[:, :, None] * mean[:, None])


class Calibration:
    """A network, with the statistics that it takes to quantise any subset of these layers.

    Covariances are kept only among `widest_block` neighbouring inputs, to bound time and memory.
    """

    def __init__(
        self,
        network: Network,
        layers: list[Layer],
        batches: Iterable[Batch],
        threads: int,
        widest_block: int = 1152,
    ) -> None:
        self.network, self.threads = network, threads
        self.map_ranges = {name: Ranges(channel_axis=1) for name in make_plan(network, layers)}
        product_inputs = (layer.input for layer in layers if not layer.is_convolution)
        self.product_ranges = {name: Ranges(channel_axis=-1) for name in product_inputs}
        self.moments = {layer: Moments(layer, widest_block) for layer in layers}
        self.images = self.batch_size = 0
        observers = [(layer.input, moments.add) for layer, moments in self.moments.items()]
        for by_name in (self.map_ranges, self.product_ranges):
            observers += [(name, ranges.add) for name, ranges in by_name.items()]
        names = list(dict.fromkeys(name for name, _ in observers))
        with network.on_cpu(names, threads) as model, ThreadPoolExecutor(threads) as pool:
            for batch in batches:
                values = dict(zip(names, model.predict([batch.tensor])))
                self.images, self.batch_size = self.images + batch.count, len(batch.tensor)
                for added in [pool.submit(add, values[name]) for name, add in observers]:
                    added.result()
        for name, ranges in self.map_ranges.items():
            ranges.low = np.maximum(ranges.low, self._floor(network, name))

    def _floor(self, network: Network, name: str) -> Array:
        """Return the value below which a tensor can be clipped without changing what follows."""
        readers = network.consumers[name]
        operators = tuple(node.op_type for node in readers)
        floor = -np.inf
        if operators == ("HardSwish",) or (
            operators in _FLOORS and readers[0].output[0] in readers[1].input
        ):
            slope = attributes(readers[0]).get("alpha", 1) if operators[0] == "HardSigmoid" else 1
            floor = _FLOORS[operators] if slope >= 1 / 6 - 1e-6 else floor
        elif operators == ("Add",) and (others := [x for x in readers[0].input if x != name]):
            after = [node.op_type for node in network.consumers[readers[0].output[0]]]
            ranges, other = self.map_ranges[name], self.map_ranges.get(others[0])
            if after == ["Relu"] and other and other.high.shape == ranges.high.shape:
                return -other.high
        return np.array(floor, np.float32)
