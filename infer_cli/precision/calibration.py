"""Watching the float model work: each tensor's range, and how each layer's inputs go together."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.formats.rewriting import attributes
from infer_cli.precision.batches import Batch
from infer_cli.precision.layers import Layer
from infer_cli.precision.network import Network
from infer_cli.precision.plan import make_plan
from infer_cli.support.arrays import Array

# Covariances are kept only among this many neighbouring inputs, which bounds time and memory.
_WIDEST_BLOCK = 1152
_ROWS_PER_IMAGE = 200
# Below these inputs, the activations give zero or next to it.
_FLOORS = {("HardSwish",): -3.0, ("HardSigmoid", "Mul"): -3.0, ("Sigmoid", "Mul"): -8.0}


class Ranges:
    """The least and greatest value that each channel has held, or zero if that lies beyond."""

    def __init__(self, channel_axis: int) -> None:
        self._axis = channel_axis
        self.low: Array = np.zeros(1, np.float32)
        self.high: Array = np.zeros(1, np.float32)
        self.halves: list[Array] = []
        """The greatest values again, for the even and the odd batches apart."""
        self._batches = 0

    def add(self, x: Array) -> None:
        others = tuple(axis for axis in range(x.ndim) if axis != self._axis % x.ndim)
        low, high = (
            np.nan_to_num(end, posinf=0, neginf=0) for end in (x.min(others), x.max(others))
        )
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.halves += [np.zeros_like(high)] * (len(self.halves) < 2)
        np.maximum(half := self.halves[self._batches % 2], high, out=half)
        self._batches += 1

    @property
    def reach(self) -> Array:
        reach: Array = np.maximum(self.high, -self.low)
        return reach


class Moments:
    """The mean of a layer's input rows, and their covariance in blocks along its diagonal."""

    def __init__(self, layer: Layer) -> None:
        groups, _, width = layer.matrix.shape
        size = -(-width // -(-width // _WIDEST_BLOCK))
        self.blocks = [slice(at, min(at + size, width)) for at in range(0, width, size)]
        self._layer = layer
        self._random = np.random.default_rng(0)
        self.count = 0
        self.work = 0.0
        """The layer's multiplications in a batch."""
        self._sums = np.zeros((groups, width))
        sizes = (block.stop - block.start for block in self.blocks)
        self._products = [np.zeros((groups, size, size), np.float32) for size in sizes]

    def add(self, x: Array) -> None:
        rows = np.nan_to_num(self._layer.rows(x, _ROWS_PER_IMAGE, self._random), posinf=0, neginf=0)
        self.count += rows.shape[1]
        self.work = self._layer.work(x)
        self._sums += rows.sum(1)
        for block, products in zip(self.blocks, self._products):
            part = np.ascontiguousarray(rows[:, :, block])
            products += part.transpose(0, 2, 1) @ part

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    def covariance(self, number: int) -> Array:
        mean = self.mean[:, self.blocks[number]]
        result: Array = self._products[number] / self.count - mean[:, :, None] * mean[:, None]
        return result


class Calibration:
    """Everything that any plan for these layers needs."""

    def __init__(
        self, network: Network, layers: list[Layer], batches: Iterable[Batch], threads: int
    ) -> None:
        self.maps = {name: Ranges(1) for name in make_plan(network, layers).tensors}
        """Of feature maps."""
        self.vectors = {layer.input: Ranges(-1) for layer in layers if not layer.is_convolution}
        """Of the inputs of matrix products, whose channels come last."""
        self.moments = {layer: Moments(layer) for layer in layers}
        self.images = 0
        watchers = [
            *((layer.input, moments.add) for layer, moments in self.moments.items()),
            *((name, ranges.add) for name, ranges in (*self.maps.items(), *self.vectors.items())),
        ]
        names = list(dict.fromkeys(name for name, _ in watchers))
        with on_cpu(network, names, threads) as model, ThreadPoolExecutor(threads) as pool:
            for batch in batches:
                seen = dict(zip(names, model.predict([batch.tensor])))
                self.images += batch.count
                for added in [pool.submit(add, seen[name]) for name, add in watchers]:
                    added.result()
        for name, ranges in self.maps.items():
            ranges.low = np.maximum(ranges.low, self._floor(network, name))

    def _floor(self, network: Network, name: str) -> Array:
        """The value under which it is all the same how low a tensor goes."""
        readers = network.consumers[name]
        kinds = tuple(node.op_type for node in readers)
        floor = -np.inf
        if kinds == ("HardSwish",) or (
            kinds in _FLOORS and readers[0].output[0] in readers[1].input
        ):
            slope = attributes(readers[0]).get("alpha", 1) if kinds[0] == "HardSigmoid" else 1
            floor = _FLOORS[kinds] if slope >= 1 / 6 - 1e-6 else floor
        elif kinds == ("Add",) and (others := [x for x in readers[0].input if x != name]):
            after = [node.op_type for node in network.consumers[readers[0].output[0]]]
            other = self.maps.get(others[0])
            if after == ["Relu"] and other and other.high.shape == self.maps[name].high.shape:
                return -other.high
        return np.array(floor, np.float32)


def on_cpu(network: Network, names: Sequence[str], threads: int, streams: int = 1) -> Model:
    """A model whose outputs are these tensors."""
    graph = from_memory("the model under study", network.showing(names).SerializeToString())
    return Model.build(graph, Context("cpu", threads=threads), streams=streams)
