"""timm's Swin transformer, and S3."""

import re

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import TimmConfig, as_size
from infer_cli.models.blocks.swin import STORED_BUFFERS, Swin, plan_stages
from infer_cli.models.blocks.tokens import flatten_map, pool_tokens
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture

_ARGUMENTS = (
    *("img_size", "patch_size", "window_size", "depths"),
    *("embed_dim", "num_heads", "head_dim", "mlp_ratio", "qkv_bias"),  # These show in the weights.
)
_EPSILON = 1e-5


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    timm = TimmConfig(net, config, _ARGUMENTS)
    size, patch = timm.image_size(224), as_size(timm.arguments.get("patch_size", 4))
    stages = plan_stages(size, patch, _windows(timm))
    pooling = timm.pooling(("avg", "max", "avgmax"))
    head = net.require_head("head.fc", "head.fc.1", "head")
    net.ignored += STORED_BUFFERS

    image = net.image_input("patch_embed.proj", *size)
    x = flatten_map(net, net.patch_conv(image, "patch_embed.proj"))
    x = net.layer_norm(x, "patch_embed.norm", _EPSILON)
    x = Swin(net, _EPSILON, "gelu").encode(x, stages, "layers")
    return image, net.linear(pool_tokens(net, net.layer_norm(x, "norm", _EPSILON), pooling), head)


def _windows(timm: TimmConfig) -> list[int]:
    """Return the side of the windows in each stage."""
    named = re.search(r"window(\d+)", timm.name)
    window = timm.arguments.get("window_size", int(named[1]) if named else None)
    if window is None:  # S3 has a size for each stage.
        return [14, 14, 14, 7] if "small" in timm.name else [7, 7, 14, 7]
    if not isinstance(window, int):
        raise UnsupportedArchitecture(f"its window_size is {window}")
    return [window] * (len(timm.arguments.get("depths", ())) or 4)
