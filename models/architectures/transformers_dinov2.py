"""transformers' DINOv2, as a classifier and as a backbone.

It takes images of any size, as in transformers. Its config gives the size that it was trained at,
and its preprocessor usually a much smaller one.
"""

import math
from dataclasses import replace

import numpy as np

from infer_cli.formats.tape import Value, ints
from infer_cli.models.blocks.configs import refuse_backbone
from infer_cli.models.blocks.tokens import flatten_map, pool_tokens, slice_tokens
from infer_cli.models.blocks.transformer import Transformer, encoder_blocks
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture
from infer_cli.support.arrays import Array


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    transformer = _transformer(net, config)
    head = net.require_head("classifier")
    image, x = _encode(transformer, config)
    class_token = net.op("Flatten", slice_tokens(net, x, 0, 1))
    features = net.op("Concat", class_token, pool_tokens(net, x, skip=1), axis=1)
    return image, net.linear(features, head)


def image_embedding(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    """Add the backbone. Return its input and its class token, which is `pooler_output`."""
    net.ignored.append("classifier.")
    image, class_token = _encode(_transformer(net, config), config, keep=1)
    return image, net.op("Flatten", class_token)


def _transformer(net: Layers, config: ModelConfig) -> Transformer:
    transformer = Transformer.from_config(net, config, 1e-6, "gelu")
    is_gated = config.get("use_swiglu_ffn")
    return replace(transformer, activation="silu", gated=True) if is_gated else transformer


def _encode(
    transformer: Transformer, config: ModelConfig, keep: int | None = None
) -> tuple[Value, Value]:
    net = transformer.net
    prefix = "dinov2." if net.has("dinov2.layernorm") else ""
    stem = f"{prefix}embeddings.patch_embeddings.projection"
    image = net.image_input(stem)
    patches = net.patch_conv(image, stem)
    positions = net.take(f"{prefix}embeddings.position_embeddings")[0]
    x = flatten_map(net, net.op("Add", patches, _resized_positions(net, positions[1:], patches)))

    class_token = net.take(f"{prefix}embeddings.cls_token") + positions[0]
    one_each = net.op("Concat", net.op("Shape", x, end=1), ints(1, 1), axis=0)
    class_tokens = net.op("Expand", class_token, one_each)
    class_tokens.shape = (None, *class_token.shape[1:])
    x = net.op("Concat", class_tokens, x, axis=1)
    x = transformer.encode(x, encoder_blocks(net, config, prefix), keep)
    return image, transformer.norm(x, f"{prefix}layernorm")


def _resized_positions(net: Layers, positions: Array, patches: Value) -> Value:
    """Resize a square of position embeddings bicubically, to the size of the map `patches`.

    Resizing is linear. So it is done to an identity matrix for each axis, and the results multiply
    the embeddings, which is far quicker than resizing each of their channels.
    """
    side = math.isqrt(len(positions))
    if side * side != len(positions):
        raise UnsupportedArchitecture("its position embeddings are not a square")

    def resizing(axis: int) -> Value:
        sizes = [ints(1), ints(1), ints(side), ints(side)]
        wanted = net.op("Shape", patches, start=axis, end=axis + 1)
        shape = net.op("Concat", *sizes[:axis], wanted, *sizes[axis + 1 :], axis=0)
        identity = np.eye(side, dtype=np.float32)[None, None]
        return net.op("Resize", identity, None, None, shape, mode="cubic")

    square = positions.T.reshape(1, -1, side, side)
    resized = net.op("MatMul", resizing(2), net.op("MatMul", square, resizing(3)))
    resized.shape = (1, *patches.dims[1:])
    return resized
