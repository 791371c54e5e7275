"""The stages of timm's MobileNets and EfficientNets, which are all made of the same few blocks.

Depths, widths, kernels, groups and each block's kind are read from the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import CONVOLUTIONAL_POOLINGS, TimmConfig
from infer_cli.models.blocks.transformer import attend
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture
from infer_cli.support.arrays import Array

_ARGUMENTS = (
    *("act_layer", "bn_eps", "pad_type"),
    *("channel_multiplier", "depth_multiplier", "group_size"),  # These show in the weights.
)


@dataclass(frozen=True)
class MobileDesign:
    """What sets one family apart, and leaves no trace in its weights."""

    strides: Sequence[int]  # Of each stage's first block.
    activation: str
    relu_stages: int = 0  # This many stages at the start use ReLU instead.
    se_activation: str | None = None  # Inside squeeze-and-excitation. None means the block's own.
    se_gate: str | None = None  # What ends squeeze-and-excitation. None means that no block has it.
    first_stage_skips: bool = True  # Whether the first stage has skip connections.
    plain_convolutions_skip: bool = False  # Whether a block of one convolution has one.
    antialiasing: str | None = None  # `average` or `blur`, to downsample after a convolution.
    epsilon: float = 1e-5
    tf_padding: bool = False


class MobileNetwork:
    """One network's settings, and a method to add each of its parts."""

    def __init__(self, net: Layers, config: ModelConfig, design: MobileDesign) -> None:
        timm = TimmConfig(net, config, _ARGUMENTS)
        from_tf = timm.name.startswith("tf_")
        padding = timm.arguments.get("pad_type", "same" if from_tf or design.tf_padding else "")
        if padding not in ("", "same"):
            raise UnsupportedArchitecture(f"its padding is {padding!r}")
        self._net, self._design = net, design
        self._tf_padding = padding == "same"
        self._epsilon = timm.arguments.get("bn_eps", 1e-3 if from_tf else design.epsilon)
        self._activation = timm.activation(design.activation)
        self._pooling = timm.pooling(CONVOLUTIONAL_POOLINGS)

    def with_efficientnet_head(self) -> tuple[Value, Value]:
        """Add the network with its last convolution before the pooling. Return its two ends."""
        net = self._net
        classifier = net.require_head()
        image, x = self._features()
        x = self._conv_norm(x, "conv_head", "bn2", self._activation)
        return image, net.linear(net.global_pool(x, self._pooling), classifier)

    def with_mobilenet_v3_head(self) -> tuple[Value, Value]:
        """Add the network with its last convolution after the pooling. Return its two ends."""
        net = self._net
        classifier = net.require_head()
        image, x = self._features()
        pooled = net.global_pool(x, self._pooling)
        # As a convolution of one place this layer is quicker than as a matrix product.
        x = net.conv(net.reshape(pooled, 0, pooled.dims[1] or -1, 1, 1), "conv_head")
        if net.has("norm_head"):
            x = net.batch_norm(x, "norm_head", self._epsilon)
        x = net.op("Flatten", net.activation(x, self._activation))
        return image, net.linear(x, classifier)

    def _features(self) -> tuple[Value, Value]:
        net, design = self._net, self._design
        stages = net.numbered("blocks")
        if len(stages) != len(design.strides):
            raise UnsupportedArchitecture(f"it has {len(stages)} stages, not {len(design.strides)}")
        has_se = any(net.has(f"{stage}.0.se.conv_reduce") for stage in stages)
        if has_se != bool(design.se_gate):
            raise UnsupportedArchitecture("its squeeze-and-excitation is that of another variant")
        image = net.image_input("conv_stem")
        x = net.conv(image, "conv_stem", 2, tf_padding=self._tf_padding)
        x = net.activation(net.batch_norm(x, "bn1", self._epsilon), self._activation)
        for number, (stage, first_stride) in enumerate(zip(stages, design.strides)):
            activation = "relu" if number < design.relu_stages else self._activation
            for index, block in enumerate(net.numbered(stage)):
                stride = 1 if index else first_stride
                skips = stride == 1 and (number > 0 or design.first_stage_skips)
                skips &= design.plain_convolutions_skip or not net.has(f"{block}.conv")
                y = self._block(x, block, activation, stride)
                x = net.op("Add", y, x) if skips and y.dims[1] == x.dims[1] else y
        return image, x

    def _block(self, x: Value, name: str, activation: str, stride: int) -> Value:
        """Add one block, without its skip connection."""
        net = self._net
        if net.has(f"{name}.conv"):
            return self._conv_norm(x, f"{name}.conv", f"{name}.bn1", activation, stride)
        if net.has(f"{name}.pw_exp.conv"):
            return self._universal_bottleneck(x, name, activation, stride)
        if net.has(f"{name}.attn.query.proj"):
            return self._multi_query_attention(x, name)
        if net.has(f"{name}.conv_exp"):  # Fused MBConv
            x = self._conv_norm(x, f"{name}.conv_exp", f"{name}.bn1", activation, stride)
            projection = f"{name}.conv_pwl", f"{name}.bn2"
        elif net.has(f"{name}.conv_pwl"):  # MBConv, the inverted residual
            x = self._conv_norm(x, f"{name}.conv_pw", f"{name}.bn1", activation)
            x = self._conv_norm(x, f"{name}.conv_dw", f"{name}.bn2", activation, stride)
            projection = f"{name}.conv_pwl", f"{name}.bn3"
        else:  # A depthwise separable convolution
            x = self._conv_norm(x, f"{name}.conv_dw", f"{name}.bn1", activation, stride)
            projection = f"{name}.conv_pw", f"{name}.bn2"
        return self._conv_norm(self._squeeze_excite(x, f"{name}.se", activation), *projection)

    def _conv_norm(
        self,
        x: Value,
        conv: str,
        norm: str,
        activation: str | None = None,
        stride: int = 1,
        scale: Array | None = None,
    ) -> Value:
        net = self._net
        antialiased = stride > 1 and self._design.antialiasing
        x = net.conv(x, conv, 1 if antialiased else stride, tf_padding=self._tf_padding)
        x = net.batch_norm(x, norm, self._epsilon, scale)
        x = net.activation(x, activation) if activation else x
        return self._downsample(x) if antialiased else x

    def _downsample(self, x: Value) -> Value:
        """Halve the height and width without aliasing."""
        if self._design.antialiasing == "average":
            return self._net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        channels = x.dims[1] or 1
        kernel = np.tile(np.outer([1, 2, 1], [1, 2, 1]).astype("f4") / 16, (channels, 1, 1, 1))
        return self._net.op("Conv", x, kernel, strides=[2, 2], pads=[1] * 4, group=channels)

    def _squeeze_excite(self, x: Value, name: str, activation: str) -> Value:
        net, design = self._net, self._design
        if not (design.se_gate and net.has(f"{name}.conv_reduce")):
            return x
        squeezed = net.conv(net.op("GlobalAveragePool", x), f"{name}.conv_reduce")
        squeezed = net.activation(squeezed, design.se_activation or activation)
        gate = net.activation(net.conv(squeezed, f"{name}.conv_expand"), design.se_gate)
        return net.op("Mul", x, gate)

    def _universal_bottleneck(self, x: Value, name: str, activation: str, stride: int) -> Value:
        """Add MobileNetV4's block: an MBConv in which two depthwise convolutions are optional."""
        net = self._net
        start, expand, middle, project = (
            (f"{name}.{part}.conv", f"{name}.{part}.bn")
            for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
        )
        if net.has(start[0]):
            x = self._conv_norm(x, *start, stride=1 if net.has(middle[0]) else stride)
        x = self._conv_norm(x, *expand, activation)
        if net.has(middle[0]):
            x = self._conv_norm(x, *middle, activation, stride)
        return self._conv_norm(x, *project, scale=net.take_optional(f"{name}.layer_scale.gamma"))

    def _multi_query_attention(self, x: Value, name: str) -> Value:
        """Add attention over a feature map, in which all heads share one key and one value."""
        net = self._net
        x = net.batch_norm(x, f"{name}.norm", self._epsilon)
        head_size = net.shape(f"{name}.attn.key.proj")[0]

        def shared_head(part: str) -> Value:
            y = x
            if net.has(f"{part}.down_conv"):
                y = net.conv(y, f"{part}.down_conv", 2, tf_padding=self._tf_padding)
                y = net.batch_norm(y, f"{part}.norm", self._epsilon)
            return net.reshape(net.conv(y, f"{part}.proj"), 0, 1, head_size, -1)

        query_map = net.conv(x, f"{name}.attn.query.proj")
        heads = net.shape(f"{name}.attn.query.proj")[0] // head_size
        queries = net.transpose(net.reshape(query_map, 0, heads, head_size, -1), 0, 1, 3, 2)
        queries = net.reshape(queries, 0, 1, -1, head_size)  # All heads as one longer head.
        keys = shared_head(f"{name}.attn.key")
        values = net.transpose(shared_head(f"{name}.attn.value"), 0, 1, 3, 2)
        mixed = net.reshape(attend(net, queries, keys, values, head_size), 0, heads, -1, head_size)
        mixed = net.op("Reshape", net.transpose(mixed, 0, 1, 3, 2), net.op("Shape", query_map))
        mixed.shape = query_map.shape
        output = net.take_linear(f"{name}.attn.output.proj")
        return net.pointwise(mixed, output.scaled(net.take_optional(f"{name}.layer_scale.gamma")))
