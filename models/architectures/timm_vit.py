"""timm's VisionTransformer class: ViT, DeiT and DeiT III, and its CLIP, SigLIP and DINOv2 forms.

Depths, widths, leading tokens, layer scales and norms are read from the weights. The number of
heads, the activation, the norms' epsilon and the pooling come from the name and `model_args`.
"""

import re

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import TimmConfig
from infer_cli.models.blocks.tokens import (
    add_positions,
    distilled_logits,
    flatten_map,
    pool_tokens,
    slice_tokens,
)
from infer_cli.models.blocks.transformer import Transformer
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture

_ARGUMENTS = (
    *("img_size", "dynamic_img_size", "num_heads", "act_layer"),
    # These show in the weights.
    *("patch_size", "embed_dim", "depth", "mlp_ratio", "qkv_bias", "proj_bias", "init_values"),
    *("class_token", "reg_tokens", "no_embed_class", "pre_norm", "final_norm", "fc_norm"),
    "fix_init",
)
_SIZES = {  # The width and the number of heads. The first pattern found in the name decides.
    "vit_base_patch16_gap": (768, 16),
    "_giant_.*dinov2": (1536, 24),
    "_plus_|_so150m_": (896, 14),
    "_tiny": (192, 3),
    "_xsmall|_wee": (256, 4),
    "_little": (320, 5),
    "_small": (384, 6),
    "_medium": (512, 8),
    "_betwixt": (640, 10),
    "_base": (768, 12),
    "_so150m2": (832, 13),
    "_large": (1024, 16),
    "_so400m": (1152, 16),
    "_huge": (1280, 16),
    "_giant_": (1408, 16),
    "_giantopt": (1536, 16),
    "_gigantic": (1664, 16),
}
# The SigLIP sizes that came with its second version. timm gives the others the exact GELU.
_TANH_GELU = r"(base_patch32|so400m_patch16|giantopt_patch16)_siglip|large_patch16_siglip_\w*512"
_POOLINGS = ("token", "avg", "max", "avgmax", "map")


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    timm = TimmConfig(net, config, _ARGUMENTS)
    width, heads = next(size for pattern, size in _SIZES.items() if re.search(pattern, timm.name))
    transformer = _transformer(net, timm, timm.arguments.get("num_heads", heads))
    # Only DINOv2 (518) and FlexiViT (240) have no image size in their names.
    size = timm.image_size(default=518 if "dinov2" in timm.name else 240)
    pooling = timm.pooling(_POOLINGS, _usual_pooling(timm.name))
    head = net.require_head("head", "head.1")
    if net.shape("patch_embed.proj")[0] != timm.arguments.get("embed_dim", width):
        raise UnsupportedArchitecture("its weights have the width of another size of ViT")
    if pooling == "token" and net.has("fc_norm") and not timm.stated_pooling:
        raise UnsupportedArchitecture("it has an fc_norm, and does not say which pooling it uses")

    image = net.image_input("patch_embed.proj", *size)
    x, leading = _embed(net, image, pooling == "token")
    if net.has("norm_pre"):
        x = transformer.norm(x, "norm_pre")
    is_distilled = net.has("head_dist")
    keep = 2 if is_distilled else 1 if pooling == "token" else None
    x = transformer.encode(x, net.numbered("blocks"), keep)
    if net.has("norm"):
        x = transformer.norm(x, "norm")
    if is_distilled:
        return image, distilled_logits(net, x, head, "head_dist")
    if pooling == "map":
        x = _attention_pool(transformer, slice_tokens(net, x, leading) if leading else x)
    is_one_token = pooling in ("token", "map")
    x = net.op("Flatten", x) if is_one_token else pool_tokens(net, x, pooling, leading)
    if net.has("fc_norm"):
        x = transformer.norm(x, "fc_norm")
    return image, net.linear(x, head)


def _transformer(net: Layers, timm: TimmConfig, heads: int) -> Transformer:
    name = timm.name
    gated = bool(re.search("giant_.*dinov2", name))
    if "quickgelu" in name:
        activation = "quick_gelu"
    else:
        activation = "silu" if gated else "gelu_tanh" if re.search(_TANH_GELU, name) else "gelu"
    epsilon = 1e-5 if "_clip_" in name else 1e-6
    return Transformer(net, heads, epsilon, timm.activation(activation), gated)


def _usual_pooling(name: str) -> str:
    return "avg" if "_gap_" in name else "map" if re.search("_map_|_siglip_", name) else "token"


def _embed(net: Layers, image: Value, needs_class_token: bool) -> tuple[Value, int]:
    """Return the tokens with their positions added, and how many come before the patches."""
    patches = flatten_map(net, net.patch_conv(image, "patch_embed.proj"))
    class_token = net.take("cls_token") if needs_class_token else net.take_optional("cls_token")
    tokens = class_token, net.take_optional("dist_token"), net.take_optional("reg_token")
    leading = [token for token in tokens if token is not None]
    count, positions = sum(token.shape[1] for token in leading), net.take("pos_embed")
    if positions.shape[1] == patches.dims[1]:  # As in DeiT III, only the patches have positions.
        positions = np.pad(positions, [(0, 0), (count, 0), (0, 0)])
    if positions.shape[1] - count != patches.dims[1]:
        size = " x ".join(map(str, image.dims[2:]))
        raise UnsupportedArchitecture(f"its position embeddings are not for an image of {size}")
    return add_positions(net, patches, positions, *leading), count


def _attention_pool(transformer: Transformer, tokens: Value) -> Value:
    """Reduce the tokens to one, by attending to them from a learnt query."""
    net = transformer.net
    layers = [net.take_linear("attn_pool.q"), *net.take_linear("attn_pool.kv").split(2)]
    x = transformer.attention(net.constant(net.take("attn_pool.latent")), tokens, layers)
    x = net.linear(x, "attn_pool.proj")
    return net.op("Add", x, transformer.mlp(transformer.norm(x, "attn_pool.norm"), "attn_pool"))
