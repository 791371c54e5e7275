"""PyTorch's layers, as ONNX nodes over a checkpoint's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.activations import ACTIVATIONS
from infer_cli.models.weight_tape import NO_HEAD, Linear, WeightTape
from infer_cli.models.weight_tape import UnsupportedArchitecture as UnsupportedArchitecture
from infer_cli.support.arrays import Array

ModelConfig = Mapping[str, Any]  # The content of a checkpoint's config.json.


class Layers(WeightTape):
    """A tape with a method for each of PyTorch's layers.

    A `layer` argument is the name of a PyTorch module: the prefix of its weights' names.
    """

    def image_input(self, stem: str, height: int | None = None, width: int | None = None) -> Value:
        """Return an NCHW input with as many channels as the convolution `stem` takes."""
        return self.value(np.float32, (None, self.shape(stem)[1], height, width))

    def conv(
        self, x: Value, layer: str, stride: int = 1, dilation: int = 1, tf_padding: bool = False
    ) -> Value:
        """Add a convolution padded by half its kernel, in as many groups as the shapes imply.

        With `tf_padding` it is padded as TensorFlow's SAME is, which differs only with a stride.
        """
        kernel = self.take(f"{layer}.weight")
        window: dict[str, Any] = {"strides": [stride] * 2, "dilations": [dilation] * 2}
        if tf_padding and stride > 1:
            window["auto_pad"] = "SAME_UPPER"
        else:
            window["pads"] = [dilation * (kernel.shape[-1] // 2)] * 4
        groups = (x.dims[1] or 1) // kernel.shape[1]
        return self.op("Conv", x, kernel, *self.bias(layer), **window, group=groups)

    def patch_conv(self, x: Value, layer: str) -> Value:
        """Add a convolution whose windows lie side by side, with no padding."""
        kernel = self.take(f"{layer}.weight")
        return self.op("Conv", x, kernel, *self.bias(layer), strides=list(kernel.shape[2:]))

    def pointwise(self, x: Value, linear: Linear) -> Value:
        """Apply a linear layer at each place of a feature map, as a 1x1 convolution."""
        self.layer, weight, bias = linear
        return self.op("Conv", x, weight[:, :, None, None], *([] if bias is None else [bias]))

    def batch_norm(
        self, x: Value, layer: str, epsilon: float = 1e-5, scale: Array | None = None
    ) -> Value:
        """Add a batch norm, with any layer scale that follows it folded in."""
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, shift, *statistics = (self.take(f"{layer}.{part}") for part in parts)
        if scale is not None:
            gain, shift = gain * scale, shift * scale
        return self.op("BatchNormalization", x, gain, shift, *statistics, epsilon=float(epsilon))

    def group_norm(self, x: Value, layer: str, groups: int) -> Value:
        scale, shift = self.take(f"{layer}.weight"), self.take(f"{layer}.bias")
        unit = np.ones(groups, np.float32), np.zeros(groups, np.float32)
        flat = self.op("InstanceNormalization", self.reshape(x, 0, groups, -1), *unit, epsilon=1e-5)
        y = self.op("Reshape", flat, self.op("Shape", x))
        y.shape = x.shape
        return self.op("Add", self.op("Mul", y, scale[:, None, None]), shift[:, None, None])

    def layer_norm(self, x: Value, layer: str, epsilon: float) -> Value:
        weights = self.take(f"{layer}.weight"), self.take(f"{layer}.bias")
        return self.op("LayerNormalization", x, *weights, epsilon=float(epsilon))

    def linear(self, x: Value, layer: str | Linear) -> Value:
        if layer == NO_HEAD:
            return x
        self.layer, weight, bias = self.take_linear(layer) if isinstance(layer, str) else layer
        biases = [] if bias is None else [bias]
        if x.rank == 2:
            return self.op("Gemm", x, weight, *biases, transB=1)
        y = self.op("MatMul", x, weight.T)
        return self.op("Add", y, *biases) if biases else y

    def transpose(self, x: Value, *order: int) -> Value:
        return self.op("Transpose", x, perm=order)

    def max_pool(self, x: Value, stride: int = 2) -> Value:
        return self.op("MaxPool", x, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)

    def global_pool(self, x: Value, kind: str = "avg") -> Value:
        if kind in ("avg", "max"):
            pooled = self.op("GlobalAveragePool" if kind == "avg" else "GlobalMaxPool", x)
            return self.op("Flatten", pooled)
        both = self.global_pool(x, "avg"), self.global_pool(x, "max")
        if kind == "avgmax":
            return self.op("Mul", self.op("Add", *both), 0.5)
        if kind == "catavgmax":
            return self.op("Concat", *both, axis=1)
        raise UnsupportedArchitecture(f"its pooling is {kind!r}")

    def activation(self, x: Value, name: str) -> Value:
        return ACTIVATIONS[known_activation(name)](self, x)


def known_activation(name: object) -> str:
    """Return the name of an activation, or refuse it. This needs no weights."""
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise UnsupportedArchitecture(f"its activation is {name!r}")
    return name
