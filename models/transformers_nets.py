"""transformers' ResNetForImageClassification and ViTForImageClassification."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.layers import Layers, Unsupported

# Each part of a ViT block, under its name in transformers 4 and in transformers 5.
_VIT_BLOCKS = (
    ("vit.encoder.layer", "attention.attention.query", "attention.attention.key",
     "attention.attention.value", "attention.output.dense", "intermediate.dense", "output.dense"),
    ("vit.layers", "attention.q_proj", "attention.k_proj",
     "attention.v_proj", "attention.o_proj", "mlp.fc1", "mlp.fc2"),
)  # fmt: skip

RESNET_STEM = "resnet.embedder.embedder.convolution"
VIT_STEM = "vit.embeddings.patch_embeddings.projection"


def resnet(net: Layers, config: Mapping[str, Any], x: Value) -> Value:
    activation = config.get("hidden_act", "relu")

    def unit(x: Value, name: str, stride: int = 1) -> Value:
        return net.norm(net.conv(x, f"{name}.convolution", stride), f"{name}.normalization")

    def block(x: Value, name: str, stride: int) -> Value:
        strides = [stride, 1]
        if net.has(f"{name}.layer.2.convolution"):
            strides = [stride, 1, 1] if config.get("downsample_in_bottleneck") else [1, stride, 1]
        y = x
        for number, step in enumerate(strides):
            # Inside a block transformers uses ReLU, whatever hidden_act says.
            y = unit(net.op("Relu", y) if number else y, f"{name}.layer.{number}", step)
        if net.has(f"{name}.shortcut.convolution"):
            x = unit(x, f"{name}.shortcut", stride)
        return net.activation(net.op("Add", y, x), activation)

    x = net.max_pool(net.activation(unit(x, "resnet.embedder.embedder", 2), activation))
    for stage, depth in enumerate(config.get("depths", [3, 4, 6, 3])):
        stride = 2 if stage or config.get("downsample_in_first_stage") else 1
        for index in range(depth):
            x = block(x, f"resnet.encoder.stages.{stage}.layers.{index}", 1 if index else stride)
    return net.linear(net.global_pool(x), "classifier.1")


def vit(net: Layers, config: Mapping[str, Any], x: Value) -> Value:
    heads, epsilon = config.get("num_attention_heads", 12), config.get("layer_norm_eps", 1e-12)
    naming = next((n for n in _VIT_BLOCKS if net.has(f"{n[0]}.0.{n[1]}")), None)
    if naming is None:
        raise Unsupported("its layers are not named as in ViTForImageClassification")

    def split(x: Value, layer: str, order: list[int]) -> Value:
        size = net.shape(layer)[0] // heads
        return net.op("Transpose", net.reshape(net.linear(x, layer), 0, 0, heads, size), perm=order)

    x = _embed(net, x)
    depth = config.get("num_hidden_layers", 12)
    for index in range(depth):
        name = f"{naming[0]}.{index}"
        query, key, value, merge, widen, narrow = (f"{name}.{part}" for part in naming[1:])
        asking = everything = net.layer_norm(x, f"{name}.layernorm_before", epsilon)
        if index == depth - 1:  # Only the class token reaches the head.
            x, asking = net.first_token(x), net.first_token(everything)
        inner = net.shape(query)[0]
        weights = net.op(
            "MatMul", split(asking, query, [0, 2, 1, 3]), split(everything, key, [0, 2, 3, 1])
        )
        weights = net.op("Softmax", net.op("Mul", weights, 1 / math.sqrt(inner // heads)))
        mixed = net.op("MatMul", weights, split(everything, value, [0, 2, 1, 3]))
        mixed = net.reshape(net.op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, inner)
        x = net.op("Add", x, net.linear(mixed, merge))
        wide = net.linear(net.layer_norm(x, f"{name}.layernorm_after", epsilon), widen)
        wide = net.activation(wide, config.get("hidden_act", "gelu"))
        x = net.op("Add", x, net.linear(wide, narrow))
    return net.linear(net.op("Flatten", net.layer_norm(x, "vit.layernorm", epsilon)), "classifier")


def _embed(net: Layers, x: Value) -> Value:
    kernel = net.take(f"{VIT_STEM}.weight")
    patches = net.op("Conv", x, kernel, *net.bias(VIT_STEM), strides=list(kernel.shape[2:]))
    count = math.prod(size or 0 for size in patches.dims[2:])
    tokens = net.op("Transpose", net.reshape(patches, 0, 0, count), perm=[0, 2, 1])
    # An empty row in front receives the class token along with its position, at any batch size.
    tokens = net.op("Pad", tokens, np.array([0, 1, 0, 0, 0, 0], np.int64))
    positions = net.take("vit.embeddings.position_embeddings").copy()
    positions[:, :1] += net.take("vit.embeddings.cls_token")
    return net.op("Add", tokens, positions)
