"""transformers' SwinForImageClassification."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import as_size, refuse_backbone
from infer_cli.models.blocks.swin import STORED_BUFFERS, Swin, plan_stages
from infer_cli.models.blocks.tokens import flatten_map, pool_tokens
from infer_cli.models.layers import Layers, ModelConfig, known_activation

_STEM = "swin.embeddings.patch_embeddings.projection"


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    size, patch = as_size(config.get("image_size", 224)), as_size(config.get("patch_size", 4))
    windows = [config.get("window_size", 7) for _ in config.get("depths", range(4))]
    stages = plan_stages(size, patch, windows)
    epsilon = config.get("layer_norm_eps", 1e-5)
    swin = Swin(net, epsilon, known_activation(config.get("hidden_act", "gelu")))
    head = net.require_head("classifier")
    net.ignored += STORED_BUFFERS

    image = net.image_input(_STEM, *size)
    x = flatten_map(net, net.patch_conv(image, _STEM))
    x = net.layer_norm(x, "swin.embeddings.norm", 1e-5)  # This one ignores the config's epsilon.
    if config.get("use_absolute_embeddings"):
        x = net.op("Add", x, net.take("swin.embeddings.position_embeddings"))
    x = net.layer_norm(swin.encode(x, stages, "swin.encoder.layers"), "swin.layernorm", epsilon)
    return image, net.linear(pool_tokens(net, x), head)
