"""timm's ConvNeXt and ConvNeXt V2, with their overlapping stems and other heads."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import CONVOLUTIONAL_POOLINGS, TimmConfig
from infer_cli.models.blocks.convnext import BlockNames, ConvNext
from infer_cli.models.layers import Layers, ModelConfig

_NAMES = BlockNames("conv_dw", "norm", "mlp.fc1", "mlp.grn", "mlp.fc2", "gamma")
_ARGUMENTS = (
    *("act_layer", "norm_eps"),
    # These show in the weights, or matter only in training.
    *("depths", "dims", "kernel_sizes", "conv_mlp", "conv_bias", "use_grn"),
    *("ls_init_value", "head_init_scale", "head_norm_first", "head_hidden_size"),
)


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    timm = TimmConfig(net, config, _ARGUMENTS)
    epsilon = timm.arguments.get("norm_eps", 1e-5 if "xxlarge" in timm.name else 1e-6)
    convnext = ConvNext(net, _NAMES, epsilon, timm.activation("gelu"))
    pooling = timm.pooling(CONVOLUTIONAL_POOLINGS)
    head = net.require_head("head.fc", "head.fc.1")

    image = net.image_input("stem.0")
    if net.has("stem.2"):
        x, stem_norm = net.conv(net.conv(image, "stem.0", 2), "stem.1", 2), "stem.2"
    else:
        x, stem_norm = net.patch_conv(image, "stem.0"), "stem.1"
    x = convnext.norm(x, stem_norm)
    for stage in net.numbered("stages"):
        x = convnext.stage(x, f"{stage}.downsample", f"{stage}.blocks")
    if net.has("norm_pre"):
        x = convnext.norm(x, "norm_pre")
    x = net.global_pool(x, pooling)
    if net.has("head.norm"):
        x = net.layer_norm(x, "head.norm", epsilon)
    if net.has("head.pre_logits.fc"):
        x = net.activation(net.linear(x, "head.pre_logits.fc"), "gelu")
    return image, net.linear(x, head)
