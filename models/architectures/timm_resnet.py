"""timm's ResNet class: plain, wide, ResNeXt, the C/D/S/T stems, SE, ECA, RS, blur and AA.

Depths, widths, groups and attention are read from the weights. Only what leaves no trace there
comes from the architecture's name and `model_args`.
"""

import itertools
import re
from functools import partial

import numpy as np

from infer_cli.formats.tape import Value, ints
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture

# Arguments that show in the weights' names and shapes, or matter only in training.
_HARMLESS_ARGUMENTS = {
    *("num_classes", "in_chans", "layers", "channels", "cardinality", "base_width", "stem_width"),
    *("stem_type", "replace_stem_pool", "block_reduce_first", "down_kernel_size", "avg_down"),
    *("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"),
}


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    resnet = _ResNet(net, config)  # This may refuse the config, so it comes before any weights.
    net.require_head()
    net.ignored.append(".filt")  # The blur kernel, which `_downsample` makes itself.
    image = net.image_input("conv1" if net.has("conv1") else "conv1.0")
    return image, resnet.forward(image)


class _ResNet:
    """The settings that hold throughout one network, and a method to add each of its parts."""

    def __init__(self, net: Layers, config: ModelConfig) -> None:
        architecture = config["architecture"]
        arguments = dict(config.get("model_args") or {})
        self._net = net
        self._pooling = arguments.pop("global_pool", config.get("global_pool") or "avg")
        self._act = partial(net.activation, name=arguments.pop("act_layer", "relu"))
        self._output_stride = arguments.pop("output_stride", 32)
        self._has_group_norm = architecture.endswith("_gn")
        self._antialiasing = match[0] if (match := re.search("blur|aa", architecture)) else None
        if unknown := sorted(set(arguments) - _HARMLESS_ARGUMENTS):
            raise UnsupportedArchitecture(f"its model_args set {', '.join(unknown)}")

    def forward(self, x: Value) -> Value:
        net, x = self._net, self._stem(x)
        reduction, dilation = 4, 1
        for stage in itertools.count(1):
            if not net.has(f"layer{stage}.0.conv1"):
                break
            stride, previous = 1 if stage == 1 else 2, dilation
            if reduction >= self._output_stride:
                stride, dilation = 1, dilation * stride
            reduction *= stride
            x = self._block(x, f"layer{stage}.0", stride, previous, dilation)
            index = 1
            while net.has(f"layer{stage}.{index}.conv1"):
                x = self._block(x, f"layer{stage}.{index}", 1, dilation, dilation)
                index += 1
        head = net.require_head("fc", "fc.1")  # Fine-tuning often puts a Dropout first.
        return net.linear(net.global_pool(x, self._pooling), head)

    def _conv_norm(self, x: Value, conv: str, norm: str, stride: int, dilation: int = 1) -> Value:
        net, y = self._net, self._net.conv(x, conv, stride, dilation)
        return net.group_norm(y, norm, 32) if self._has_group_norm else net.batch_norm(y, norm)

    def _stem(self, x: Value) -> Value:
        net = self._net
        if net.has("conv1"):
            x = self._act(self._conv_norm(x, "conv1", "bn1", 2))
        else:
            x = self._act(self._conv_norm(x, "conv1.0", "conv1.1", 2))
            x = self._act(self._conv_norm(x, "conv1.3", "conv1.4", 1))
            x = self._act(self._conv_norm(x, "conv1.6", "bn1", 1))
        if net.has("maxpool.0"):
            return self._act(self._conv_norm(x, "maxpool.0", "maxpool.1", 2))
        if self._antialiasing:
            return self._downsample(net.max_pool(x, 1) if self._antialiasing == "blur" else x)
        return net.max_pool(x)

    def _downsample(self, x: Value) -> Value:
        """Halve the height and width without aliasing."""
        if self._antialiasing == "aa":
            return self._net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        channels = x.dims[1] or 1
        blur = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32) / 16
        kernel = np.tile(blur, (channels, 1, 1, 1))
        padded = self._net.op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
        return self._net.op("Conv", padded, kernel, strides=[2, 2], group=channels)

    def _block(self, x: Value, name: str, stride: int, first_dilation: int, dilation: int) -> Value:
        net = self._net
        if self._antialiasing and first_dilation != dilation:
            raise UnsupportedArchitecture("it is both anti-aliased and dilated")
        if net.has(f"{name}.conv3"):  # A bottleneck has a 1x1 convolution on either side.
            y = self._act(self._conv_norm(x, f"{name}.conv1", f"{name}.bn1", 1))
            strided, last, last_dilation = 2, 3, 1
        else:
            y, strided, last, last_dilation = x, 1, 2, dilation
        conv, norm = f"{name}.conv{strided}", f"{name}.bn{strided}"
        if self._antialiasing and stride == 2:
            y = self._downsample(self._act(self._conv_norm(y, conv, norm, 1, first_dilation)))
        else:
            y = self._act(self._conv_norm(y, conv, norm, stride, first_dilation))
        y = self._conv_norm(y, f"{name}.conv{last}", f"{name}.bn{last}", 1, last_dilation)
        y = self._attention(y, f"{name}.se")
        shortcut = self._shortcut(x, f"{name}.downsample", stride, first_dilation, dilation > 1)
        return self._act(net.op("Add", y, shortcut))

    def _attention(self, x: Value, name: str) -> Value:
        """Add squeeze-and-excitation or ECA, if the block has the weights of either."""
        net = self._net
        if net.has(f"{name}.fc1"):
            squeezed = net.conv(net.op("GlobalAveragePool", x), f"{name}.fc1")
            gate = net.conv(net.op("Relu", squeezed), f"{name}.fc2")
        elif net.has(f"{name}.conv"):
            kernel = net.take(f"{name}.conv.weight")
            row = net.reshape(net.op("GlobalAveragePool", x), 0, 1, -1)
            mixed = net.op("Conv", row, kernel, pads=[kernel.shape[-1] // 2] * 2)
            gate = net.reshape(mixed, 0, x.dims[1] or -1, 1, 1)
        else:
            return x
        return net.op("Mul", x, net.op("Sigmoid", gate))

    def _shortcut(self, x: Value, name: str, stride: int, dilation: int, is_dilated: bool) -> Value:
        net = self._net
        if net.has(f"{name}.0"):
            return self._conv_norm(x, f"{name}.0", f"{name}.1", stride, dilation)
        if not net.has(f"{name}.1"):
            return x
        if is_dilated:
            x = net.op("AveragePool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
        elif stride > 1:
            x = net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        return self._conv_norm(x, f"{name}.1", f"{name}.2", 1)
