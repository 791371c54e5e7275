"""The blocks of ConvNeXt and ConvNeXt V2."""

from dataclasses import dataclass
from typing import NamedTuple

from infer_cli.formats.tape import Value, ints
from infer_cli.models.layers import Layers
from infer_cli.models.weight_tape import Linear

_GRN_EPSILON = 1e-6


class BlockNames(NamedTuple):
    """What one library calls the parts of a block."""

    depthwise: str
    norm: str
    expand: str
    grn: str
    contract: str
    scale: str


@dataclass(frozen=True)
class ConvNext:
    """The settings that hold throughout one network, and a method to add each of its parts."""

    net: Layers
    names: BlockNames
    epsilon: float
    activation: str

    def norm(self, x: Value, layer: str) -> Value:
        """Add a layer norm over the channels of an NCHW feature map."""
        net = self.net
        y = net.layer_norm(net.transpose(x, 0, 2, 3, 1), layer, self.epsilon)
        return net.transpose(y, 0, 3, 1, 2)

    def stage(self, x: Value, downsample: str, blocks: str) -> Value:
        """Add a stage's norm and strided convolution, if it has them, and then its blocks."""
        net = self.net
        if net.has(f"{downsample}.1"):
            x = net.patch_conv(self.norm(x, f"{downsample}.0"), f"{downsample}.1")
        for block in net.numbered(blocks):
            x = self._block(x, BlockNames(*(f"{block}.{part}" for part in self.names)))
        return x

    def _block(self, x: Value, names: BlockNames) -> Value:
        net = self.net
        y = self.norm(net.conv(x, names.depthwise), names.norm)
        y = net.activation(net.pointwise(y, net.take_linear(names.expand)), self.activation)
        contract = net.take_linear(names.contract)
        if net.has(names.grn):
            y, contract = self._global_response_norm(y, names.grn, contract)
        return net.op("Add", net.pointwise(y, contract.scaled(net.take_optional(names.scale))), x)

    def _global_response_norm(self, x: Value, layer: str, after: Linear) -> tuple[Value, Linear]:
        """Add V2's norm, and return the next layer with the norm's bias folded in.

        With n each channel's L2 norm relative to their mean, it is x * (1 + weight * n) + bias.
        """
        net = self.net
        weight, bias = (net.take(f"{layer}.{part}").ravel() for part in ("weight", "bias"))
        norms = net.op("ReduceL2", x, ints(2, 3))
        mean = net.op("Add", net.op("ReduceMean", norms, ints(1)), _GRN_EPSILON)
        gain = net.op("Add", net.op("Mul", net.op("Div", norms, mean), weight[:, None, None]), 1)
        shift = after.weight @ bias + (0 if after.bias is None else after.bias)
        return net.op("Mul", x, gain), after._replace(bias=shift)
