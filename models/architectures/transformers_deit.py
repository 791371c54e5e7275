"""transformers' DeiTForImageClassification, and the form with a teacher's head as well."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import as_size, refuse_backbone
from infer_cli.models.blocks.tokens import add_positions, distilled_logits, flatten_map
from infer_cli.models.blocks.transformer import Transformer, encoder_blocks
from infer_cli.models.layers import Layers, ModelConfig

_STEM = "deit.embeddings.patch_embeddings.projection"


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    transformer = Transformer.from_config(net, config, 1e-12, "gelu")
    head = net.require_head("classifier", "cls_classifier")
    is_distilled = net.has("distillation_classifier")

    image = net.image_input(_STEM, *as_size(config.get("image_size", 224)))
    patches = flatten_map(net, net.patch_conv(image, _STEM))
    parts = ("position_embeddings", "cls_token", "distillation_token")
    x = add_positions(net, patches, *(net.take(f"deit.embeddings.{part}") for part in parts))
    x = transformer.encode(x, encoder_blocks(net, config, "deit."), keep=2 if is_distilled else 1)
    x = transformer.norm(x, "deit.layernorm")
    if is_distilled:
        return image, distilled_logits(net, x, head, "distillation_classifier")
    return image, net.linear(net.op("Flatten", x), head)
