"""transformers' CLIPForImageClassification, and CLIP's image and text towers."""

import numpy as np

from infer_cli.formats.tape import Value, ints
from infer_cli.models.blocks import towers
from infer_cli.models.blocks.configs import refuse_backbone
from infer_cli.models.blocks.tokens import add_positions, pool_tokens
from infer_cli.models.blocks.transformer import Transformer, encoder_blocks
from infer_cli.models.layers import Layers, ModelConfig

_DEFAULTS = 1e-5, "quick_gelu"  # The norms' epsilon, and the activation.
_MASKED = -1e4  # Low enough to leave a token no weight, and within the range of float16.


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    settings = towers.tower_config(config, "vision")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS)
    head = net.require_head("classifier")
    net.ignored += ["position_ids", "post_layernorm."]  # The classifier does not use that norm.
    image, x = _encode_image(transformer, settings)
    return image, net.linear(pool_tokens(net, x, skip=1), head)


def image_embedding(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    """Add the image tower. Return its input and its embedding, which is not of unit length.

    A tower that was saved without its projection gives its class token.
    """
    settings = towers.tower_config(config, "vision")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS)
    net.ignored += towers.BESIDE_IMAGE_TOWER
    image, x = _encode_image(transformer, settings, keep=1)
    x = transformer.norm(
        net.op("Flatten", x), f"{towers.tower_prefix(net, 'vision')}post_layernorm"
    )
    return image, net.linear(x, "visual_projection") if net.has("visual_projection") else x


def text_embedding(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    """Add the text tower. Return its input of token ids, and their embedding.

    Whatever follows a text's end token is ignored, so a batch may be padded to its longest text.
    """
    settings = towers.tower_config(config, "text")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS, heads=8)
    net.ignored += towers.BESIDE_TEXT_TOWER
    prefix = towers.tower_prefix(net, "text")
    ids, places, x = towers.embed_text(net, prefix)
    is_later = net.op("Greater", places, net.op("Unsqueeze", places, ints(1)))
    causal_mask = net.op("Mul", net.cast(is_later, np.float32), _MASKED)
    x = transformer.encode(x, encoder_blocks(net, settings, prefix), bias=causal_mask)
    picker = _first_end_token(net, ids, places, settings.get("eos_token_id", 49407))
    x = transformer.norm(
        net.op("Flatten", net.op("MatMul", picker, x)), f"{prefix}final_layer_norm"
    )
    return ids, net.linear(x, "text_projection")


def _encode_image(
    transformer: Transformer, settings: ModelConfig, keep: int | None = None
) -> tuple[Value, Value]:
    net = transformer.net
    prefix = towers.tower_prefix(net, "vision")
    image, patches = towers.embed_patches(net, settings, prefix)
    positions = net.take(f"{prefix}embeddings.position_embedding.weight")
    x = add_positions(net, patches, positions, net.take(f"{prefix}embeddings.class_embedding"))
    x = transformer.norm(x, f"{prefix}pre_layrnorm")  # transformers spells it so.
    return image, transformer.encode(x, encoder_blocks(net, settings, prefix), keep)


def _first_end_token(net: Layers, ids: Value, places: Value, end_id: int) -> Value:
    """Return a one-hot row for each text, shaped (batch, 1, tokens), that marks where it ends."""
    # The first configs wrongly give the id 2. In those models the end token has the highest id.
    is_end = net.op("Equal", ids, net.op("ReduceMax", ids, ints(1)) if end_id == 2 else end_id)
    ranks = net.op("Where", is_end, places, net.op("Add", places, net.op("Shape", places)))
    is_first = net.op("Equal", ranks, net.op("ReduceMin", ranks, ints(1)))
    return net.op("Unsqueeze", net.cast(is_first, np.float32), ints(1))
