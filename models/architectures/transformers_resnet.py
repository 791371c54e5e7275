"""transformers' ResNetForImageClassification."""

from infer_cli.formats.tape import Value
from infer_cli.models.layers import Layers, ModelConfig

_STEM = "resnet.embedder.embedder"


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    head = net.require_head("classifier.1")
    activation = config.get("hidden_act", "relu")

    def conv_norm(x: Value, name: str, stride: int) -> Value:
        return net.batch_norm(net.conv(x, f"{name}.convolution", stride), f"{name}.normalization")

    def block(x: Value, name: str, stride: int) -> Value:
        strides = [stride, 1]
        if net.has(f"{name}.layer.2.convolution"):
            strides = [stride, 1, 1] if config.get("downsample_in_bottleneck") else [1, stride, 1]
        y = x
        for number, step in enumerate(strides):
            # Inside a block transformers uses ReLU, whatever hidden_act says.
            y = conv_norm(net.op("Relu", y) if number else y, f"{name}.layer.{number}", step)
        if net.has(f"{name}.shortcut.convolution"):
            x = conv_norm(x, f"{name}.shortcut", stride)
        return net.activation(net.op("Add", y, x), activation)

    image = net.image_input(f"{_STEM}.convolution")
    x = net.max_pool(net.activation(conv_norm(image, _STEM, 2), activation))
    for stage, depth in enumerate(config.get("depths", [3, 4, 6, 3])):
        stride = 2 if stage or config.get("downsample_in_first_stage") else 1
        for index in range(depth):
            x = block(x, f"resnet.encoder.stages.{stage}.layers.{index}", 1 if index else stride)
    return image, net.linear(net.global_pool(x), head)
