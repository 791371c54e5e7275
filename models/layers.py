"""PyTorch's layers, as ONNX nodes over a checkpoint's weights."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from infer_cli.errors import ModelError
from infer_cli.formats.tape import Tape, Value
from infer_cli.models.weights import read_weights
from infer_cli.support.arrays import Array

ModelConfig = Mapping[str, Any]  # The content of a checkpoint's config.json.


class UnsupportedArchitecture(Exception):
    """The checkpoint is of an architecture, or has a part, that no builder knows."""


class Layers(Tape):
    """A tape that takes its weights from safetensors files, and knows which it has used.

    A `layer` argument is the name of a PyTorch module: the prefix of its weights' names.
    """

    def __init__(self, model_name: str, files: Callable[[], list[Path]]) -> None:
        super().__init__()
        self.ignored = ["num_batches_tracked", "mask_token"]  # In names that may be left unused.
        self._model_name = model_name
        self._files = files
        self._taken: dict[str, tuple[int, ...]] = {}  # The shapes of the weights that were used.

    @cached_property
    def _unused(self) -> dict[str, Array]:
        weights = (item for path in self._files() for item in read_weights(path))
        # The prefix is from transformers' wrapper.
        return {name.removeprefix("timm_model."): array for name, array in weights}

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self._unused or f"{layer}.weight" in self._taken

    def shape(self, layer: str) -> tuple[int, ...]:
        if not self.has(layer):
            raise UnsupportedArchitecture(f"it has no {layer}.weight")
        name = f"{layer}.weight"
        return self._taken[name] if name in self._taken else self._unused[name].shape

    def take(self, name: str) -> Array:
        """Return a weight, mark it as used, and name the next nodes after its layer."""
        if name not in self._unused:
            raise UnsupportedArchitecture(f"it has no {name}")
        self.layer = name.rpartition(".")[0]
        self._taken[name] = self._unused[name].shape
        return self._unused.pop(name)

    def bias(self, layer: str) -> list[Array]:
        return [self.take(f"{layer}.bias")] if f"{layer}.bias" in self._unused else []

    def require_head(self) -> None:
        """Refuse a checkpoint that has no classification layer under any of the usual names."""
        if not any(map(self.has, ("fc", "fc.1", "classifier", "classifier.1"))):
            problem = "has no classification head that we know: it may be a feature extractor"
            hint = "use a checkpoint fine-tuned for classification, or export this one to ONNX"
            raise ModelError(f"{self._model_name} {problem}", hint=hint)

    def check_all_used(self) -> None:
        """Refuse leftover weights: their layers were not built, so the answers would be wrong."""
        for name in self._unused:
            if not any(part in name for part in self.ignored):
                raise UnsupportedArchitecture(f"it has layers of an unknown kind, such as {name}")

    def image_input(self, stem: str, height: int | None = None, width: int | None = None) -> Value:
        """Return an NCHW input with as many channels as the convolution `stem` takes."""
        return self.value(np.float32, (None, self.shape(stem)[1], height, width))

    def conv(self, x: Value, layer: str, stride: int = 1, dilation: int = 1) -> Value:
        """Add a convolution padded by half its kernel, in as many groups as the shapes imply."""
        kernel = self.take(f"{layer}.weight")
        padding = dilation * (kernel.shape[-1] // 2)
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [padding] * 4}
        groups = (x.dims[1] or 1) // kernel.shape[1]
        return self.op("Conv", x, kernel, *self.bias(layer), **window, group=groups)

    def batch_norm(self, x: Value, layer: str) -> Value:
        parts = ("weight", "bias", "running_mean", "running_var")
        weights = [self.take(f"{layer}.{part}") for part in parts]
        return self.op("BatchNormalization", x, *weights, epsilon=1e-5)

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

    def linear(self, x: Value, layer: str) -> Value:
        weight, bias = self.take(f"{layer}.weight"), self.bias(layer)
        if x.rank == 2:
            return self.op("Gemm", x, weight, *bias, transB=1)
        y = self.op("MatMul", x, weight.T)
        return self.op("Add", y, *bias) if bias else y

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
        match name:
            case "relu" | "tanh" | "mish" | "elu" | "sigmoid":
                return self.op(name.capitalize(), x)
            case "gelu" | "gelu_python":
                return self.op("Gelu", x)
            case "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_tanh":
                return self.op("Gelu", x, approximate="tanh")
            case "silu" | "swish":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "quick_gelu":
                return self.op("Mul", x, self.op("Sigmoid", self.op("Mul", x, 1.702)))
            case "leaky_relu":
                return self.op("LeakyRelu", x, alpha=0.01)
            case "relu6":
                return self.op("Clip", x, 0, 6)
            case "hard_swish" | "hardswish":
                return self.op("HardSwish", x)
        raise UnsupportedArchitecture(f"its activation is {name!r}")
