"""transformers' ConvNextForImageClassification and ConvNextV2ForImageClassification."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import refuse_backbone
from infer_cli.models.blocks.convnext import BlockNames, ConvNext
from infer_cli.models.layers import Layers, ModelConfig, known_activation

_NAMES = BlockNames("dwconv", "layernorm", "pwconv1", "grn", "pwconv2", "layer_scale_parameter")
_EPSILON = 1e-6  # The config's layer_norm_eps is for the last norm alone.


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    refuse_backbone(net, config)
    convnext = ConvNext(net, _NAMES, _EPSILON, known_activation(config.get("hidden_act", "gelu")))
    head, model = net.require_head("classifier"), config["model_type"]

    image = net.image_input(f"{model}.embeddings.patch_embeddings")
    x = net.patch_conv(image, f"{model}.embeddings.patch_embeddings")
    x = convnext.norm(x, f"{model}.embeddings.layernorm")
    for stage in net.numbered(f"{model}.encoder.stages"):
        x = convnext.stage(x, f"{stage}.downsampling_layer", f"{stage}.layers")
    x = net.global_pool(x)
    x = net.layer_norm(x, f"{model}.layernorm", config.get("layer_norm_eps", 1e-12))
    return image, net.linear(x, head)
