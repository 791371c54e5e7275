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
_HEADS = {  # The first pattern that is found in the name decides. All larger sizes have 16.
    "vit_base_patch16_gap": 16,
    "giant_.*dinov2": 24,
    "_plus_|_so150m_": 14,
    "_so150m2_": 13,
    "_base": 12,
    "_betwixt": 10,
    "_medium": 8,
    "_small": 6,
    "_little": 5,
    "_xsmall|_wee": 4,
    "_tiny": 3,
}
# The SigLIP sizes that came with its second version. timm gives the others the exact GELU.
_TANH_GELU = r"(base_patch32|so400m_patch16|giantopt_patch16)_siglip|large_patch16_siglip_\w*512"
_POOLINGS = ("token", "avg", "max", "avgmax", "map")


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    timm = TimmConfig(net, config, _ARGUMENTS)
    transformer, size = (
        _transformer(net, timm),
        timm.image_size(518 if "dino" in timm.name else 240),
    )
    pooling = timm.pooling(_POOLINGS, _usual_pooling(timm.name))
    head = net.require_head("head", "head.1")
    if pooling == "token" and net.has("fc_norm") and not timm.stated_pooling:
        raise UnsupportedArchitecture("it has an fc_norm, and does not say which pooling it uses")

    image = net.image_input("patch_embed.proj", *size)
    x, leading = _embed(net, image)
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
    x = (
        net.op("Flatten", x)
        if pooling in ("token", "map")
        else pool_tokens(net, x, pooling, leading)
    )
    if net.has("fc_norm"):
        x = transformer.norm(x, "fc_norm")
    return image, net.linear(x, head)


def _transformer(net: Layers, timm: TimmConfig) -> Transformer:
    name = timm.name
    heads = next((count for pattern, count in _HEADS.items() if re.search(pattern, name)), 16)
    gated = bool(re.search("giant_.*dinov2", name))
    if "quickgelu" in name:
        activation = "quick_gelu"
    else:
        activation = "silu" if gated else "gelu_tanh" if re.search(_TANH_GELU, name) else "gelu"
    epsilon = 1e-5 if "_clip_" in name else 1e-6
    heads = timm.arguments.get("num_heads", heads)
    return Transformer(net, heads, epsilon, timm.activation(activation), gated)


def _usual_pooling(name: str) -> str:
    return "avg" if "_gap_" in name else "map" if re.search("_map_|_siglip_", name) else "token"


def _embed(net: Layers, image: Value) -> tuple[Value, int]:
    """Return the tokens with their positions added, and how many come before the patches."""
    patches = flatten_map(net, net.patch_conv(image, "patch_embed.proj"))
    tokens = map(net.take_optional, ("cls_token", "dist_token", "reg_token"))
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
