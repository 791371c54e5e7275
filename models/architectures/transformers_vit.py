"""transformers' ViTForImageClassification."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import as_size
from infer_cli.models.blocks.tokens import add_positions, flatten_map
from infer_cli.models.blocks.transformer import Transformer, encoder_blocks
from infer_cli.models.layers import Layers, ModelConfig

_STEM = "vit.embeddings.patch_embeddings.projection"


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    transformer = Transformer.from_config(net, config, 1e-12, "gelu")
    head = net.require_head("classifier")
    net.ignored.append("vit.pooler.")
    image = net.image_input(_STEM, *as_size(config.get("image_size", 224)))
    patches = flatten_map(net, net.patch_conv(image, _STEM))
    positions = net.take("vit.embeddings.position_embeddings")
    x = add_positions(net, patches, positions, net.take("vit.embeddings.cls_token"))
    x = transformer.encode(x, encoder_blocks(net, config, "vit."), keep=1)
    class_token = net.op("Flatten", transformer.norm(x, "vit.layernorm"))
    return image, net.linear(class_token, head)
