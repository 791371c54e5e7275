"""Convolutions and matrix products, each seen as weights times rows of input values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto

from infer_cli.formats.rewriting import attributes
from infer_cli.precision.network import Network
from infer_cli.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Layer:
    node: NodeProto
    weights: Array
    """Outputs x the inputs of a group, then for a convolution x height x width."""
    bias: Array

    @property
    def input(self) -> str:
        return self.node.input[0]

    @property
    def output(self) -> str:
        return self.node.output[0]

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @cached_property
    def settings(self) -> dict[str, Any]:
        return attributes(self.node)

    @property
    def groups(self) -> int:
        return int(self.settings.get("group", 1))

    @property
    def matrix(self) -> Array:
        """The weights as groups x outputs x the values in a row."""
        return self.weights.reshape(self.groups, len(self.weights) // self.groups, -1)

    def spread(self, per_channel: Array) -> Array:
        """Turn a value for each input channel into groups x the values in a row."""
        return per_channel.repeat(math.prod(self.weights.shape[2:])).reshape(self.groups, -1)

    def work(self, x: Array) -> float:
        """About how many multiplications this input takes."""
        places = x.size / (self.groups * self.weights.shape[1])
        return float(self.weights.size * places / math.prod(self.settings.get("strides", [1])))

    def rows(self, x: Array, most: int, random: np.random.Generator) -> Array:
        """A sample of what the weights are multiplied with: groups x rows x values."""
        if not self.is_convolution:
            flat = x.reshape(-1, x.shape[-1])
            return flat[None, random.permutation(len(flat))[:most]]
        kernel = np.array(self.weights.shape[2:])
        strides = self.settings.get("strides", [1, 1])
        dilations = self.settings.get("dilations", [1, 1])
        spans = (kernel - 1) * dilations + 1
        pads = self.settings.get("pads", [0] * 4)
        if self.settings.get("auto_pad", "").startswith("SAME"):  # Near enough for a sample.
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
    """Those with constant float weights, in the order in which they run."""
    found = (_layer(node, network.constants) for node in network.body)
    return [layer for layer in found if layer]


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
    return Layer(node, weights, np.broadcast_to(bias.ravel(), len(weights)))
