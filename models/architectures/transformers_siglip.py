"""transformers' SiglipForImageClassification, and SigLIP's image and text towers."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks import towers
from infer_cli.models.blocks.configs import refuse_backbone
from infer_cli.models.blocks.tokens import add_positions, pool_tokens, slice_tokens
from infer_cli.models.blocks.transformer import Transformer, encoder_blocks
from infer_cli.models.layers import Layers, ModelConfig
from infer_cli.models.weight_tape import Linear

_DEFAULTS = 1e-6, "gelu_pytorch_tanh"  # The norms' epsilon, and the activation.


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    settings = towers.tower_config(config, "vision")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS)
    head = net.require_head("classifier")
    net.ignored += ["position_ids", "vision_model.head."]  # The classifier pools by the mean.
    image, x = _encode_image(transformer, settings)
    return image, net.linear(pool_tokens(net, x), head)


def image_embedding(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    """Add the image tower. Return its input and its embedding, which is not of unit length."""
    settings = towers.tower_config(config, "vision")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS)
    net.ignored += towers.BESIDE_IMAGE_TOWER
    image, tokens = _encode_image(transformer, settings)

    head = f"{towers.tower_prefix(net, 'vision')}head"  # It attends from one learnt query.
    weight, bias = (net.take(f"{head}.attention.in_proj_{part}") for part in ("weight", "bias"))
    layers = Linear(f"{head}.attention", weight, bias).split(3)
    x = transformer.attention(net.constant(net.take(f"{head}.probe")), tokens, layers)
    x = net.linear(net.op("Flatten", x), f"{head}.attention.out_proj")
    return image, net.op("Add", x, transformer.mlp(transformer.norm(x, f"{head}.layernorm"), head))


def text_embedding(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    """Add the text tower. Return its input of token ids, and their embedding.

    SigLIP attends to padding too, so pad each text to the full length, as in its training.
    """
    settings = towers.tower_config(config, "text")
    transformer = Transformer.from_config(net, settings, *_DEFAULTS)
    net.ignored += towers.BESIDE_TEXT_TOWER
    prefix = towers.tower_prefix(net, "text")
    ids, _, x = towers.embed_text(net, prefix)
    x = transformer.encode(x, encoder_blocks(net, settings, prefix))
    last = net.op("Flatten", slice_tokens(net, x, -1))
    return ids, net.linear(transformer.norm(last, f"{prefix}final_layer_norm"), f"{prefix}head")


def _encode_image(transformer: Transformer, settings: ModelConfig) -> tuple[Value, Value]:
    net = transformer.net
    prefix = towers.tower_prefix(net, "vision")
    image, patches = towers.embed_patches(net, settings, prefix)
    x = add_positions(net, patches, net.take(f"{prefix}embeddings.position_embedding.weight"))
    x = transformer.encode(x, encoder_blocks(net, settings, prefix))
    return image, transformer.norm(x, f"{prefix}post_layernorm")
