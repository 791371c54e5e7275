"""Convolutions and matrix products, each seen as weights times rows of input values."""

import math

import numpy as np
from onnx import NodeProto

from infer_cli.formats.rewriting import attributes, probability_sums
from infer_cli.precision.network import Network
from infer_cli.support.arrays import Array


class Layer:
    """A Conv, Gemm or MatMul node with constant float32 weights, which can be quantised."""

    def __init__(self, node: NodeProto, weights: Array, bias: Array) -> None:
        self.node, self.input, self.output = node, node.input[0], node.output[0]
        self.is_convolution = node.op_type == "Conv"
        self._settings = attributes(node)
        self.groups: int = self._settings.get("group", 1)
        self.is_depthwise = self.groups > 1 and weights.shape[1] == 1
        pads_itself = self._settings.get("auto_pad", "").startswith("SAME")
        self.is_padded = pads_itself or any(self._settings.get("pads", ()))
        self.bias = np.broadcast_to(bias.ravel(), len(weights))
        self.weights = weights
        """Shaped (outputs, inputs in a group), followed for a convolution by (height, width)."""
        self.matrix = weights.reshape(self.groups, len(weights) // self.groups, -1)
        """The weights shaped (groups, outputs in a group, values in an input row)."""

    def per_row_value(self, per_channel: Array) -> Array:
        """Expand one value for each input channel to (groups, values in an input row)."""
        per_channel = np.broadcast_to(per_channel, self.groups * self.weights.shape[1])
        return per_channel.repeat(math.prod(self.weights.shape[2:])).reshape(self.groups, -1)

    def multiplications(self, x: Array) -> float:
        """Estimate how many multiplications the layer does on the input `x`."""
        places = x.size / (self.groups * self.weights.shape[1])
        return float(self.weights.size * places / math.prod(self._settings.get("strides", [1])))

    def sample_rows(self, x: Array, most: int, random: np.random.Generator) -> Array:
        """Sample the rows (im2col) that the weights multiply, as (groups, rows, values)."""
        if not self.is_convolution:
            flat = x.reshape(-1, x.shape[-1])
            return flat[None, random.permutation(len(flat))[:most]]
        kernel = np.array(self.weights.shape[2:])
        strides = self._settings.get("strides", [1, 1])
        dilations = self._settings.get("dilations", [1, 1])
        spans = (kernel - 1) * dilations + 1
        pads = self._settings.get("pads", [0] * 4)
        if self._settings.get("auto_pad", "").startswith("SAME"):  # Near enough for a sample.
            pads = [*spans // 2] * 2
        if any(pads):
            x = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]])
        windows = np.lib.stride_tricks.sliding_window_view(x, tuple(spans), (2, 3))
        windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
        places = (len(x), *windows.shape[2:4])
        image, row, column = np.unravel_index(random.permutation(math.prod(places))[:most], places)
        sample: Array = windows[image, :, row, column]
        return sample.reshape(len(sample), self.groups, -1).transpose(1, 0, 2)


def layers_of(network: Network) -> list[Layer]:
    """Return the layers that can be quantised, in the order in which they run.

    A layer that sums probabilities into groups is left out: int8 would make the small ones zero.
    """
    sums = probability_sums(network.body, network.constants)
    nodes = (node for node in network.body if sums.isdisjoint(node.output))
    return [layer for node in nodes if (layer := _layer(node, network.constants))]


def _layer(node: NodeProto, constants: dict[str, Array]) -> Layer | None:
    if node.op_type not in ("Conv", "Gemm", "MatMul") or node.domain:
        return None
    names, settings = [name for name in node.input[1:] if name], attributes(node)
    if node.input[0] in constants or any(name not in constants for name in names):
        return None
    weights, *rest = (constants[name] for name in names)
    if weights.dtype != np.float32 or weights.ndim != (4 if node.op_type == "Conv" else 2):
        return None
    if node.op_type != "Conv" and not settings.get("transB"):
        weights = weights.T
    bias = rest[0] * np.float32(settings.get("beta", 1)) if rest else np.zeros(1, np.float32)
    if settings.get("transA") or settings.get("alpha", 1) != 1 or math.prod(bias.shape[:-1]) > 1:
        return None
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None
    return Layer(node, weights, bias)
