"""The architectures that are built from a checkpoint: a table, and one module for each.

A module has `build(net, config)`, which adds the network to `net` and returns its input and logits.
It refuses what it can from the config first, since asking `net` for a weight may start a download.
A backbone also has `image_embedding`, and an image-text model `text_embedding`, of the same form.

The patterns for timm are narrow, because a variant can differ in ways that its weights do not show.
"""

from typing import NamedTuple


class Architecture(NamedTuple):
    """One row of the table. A module is imported only when a checkpoint needs it."""

    module: str
    library: str  # timm gives the name as `architecture` in config.json, transformers `model_type`.
    names: str  # A regular expression for that name.
    family: str  # As listed in the error for an architecture that is not built in.


_TIMM_RESNET_NAMES = (
    r"(?:wide_|eca|se|gluon_|ssl_|swsl_|tv_|ig_)?res(?:net|next)(?:blur|aa|rs)?"
    r"(?:\d+[cdst]?|light)(?:_\d+x\d+d|_2|_gn|_pruned|_v1[bcds])?|senet154|test_resnet"
)
_TIMM_MOBILENET_V3_NAMES = r"(?:tf_)?mobilenetv3_(?:(?:large|small)(?:_minimal)?_\d{3}d?|rw)"
_TIMM_MOBILENET_V4_NAMES = (
    r"mobilenetv4_(?:conv(?:_aa|_blur)?|hybrid)_(?:small|medium|large)(?:_\d{3})?"
)
_TIMM_EFFICIENTNET_NAMES = (
    r"(?:tf_)?efficientnet(?:_(?:b\d|l2|e[sml]|lite\d)|v2_(?:b\d|[sml]|xl|rw_[tsm]))"
    r"|efficientnet_(?:(?:b\d|e[sml])_pruned|blur_b0)|tinynet_[a-e]"
)
_TIMM_VIT_NAMES = (
    r"vit_(?:tiny|x?small|wee|little|mediumd?|betwixt|base|large|huge|giant(?:opt)?|gigantic"
    r"|so150m2?|so400m)_patch\d+(?:_plus)?(?:_clip(?:_quickgelu)?|_siglip|_reg\d)?(?:_gap|_map)?"
    r"_(?:\d{3}|224_miil|dinov2)"
    r"|deit3?_(?:tiny|small|medium|base|large|huge)(?:_distilled)?_patch\d+_\d{3}"
    r"|flexivit_(?:small|base|large)"
)
_TIMM_CONVNEXT_NAMES = (
    r"convnext(?:v2)?_(?:atto|femto|pico|nano|tiny|small|base|x{0,2}large|huge)(?:_ols|_hnf|_mlp)?"
)
_TIMM_SWIN_NAMES = (
    r"swin_(?:(?:tiny|small|base|large)_patch4_window\d+|s3_(?:tiny|small|base))_\d{3}"
)
_TIMM = "timm's ResNet, MobileNet V2 to V4, EfficientNet, ConvNeXt, ViT, DeiT, Swin"
_TRANSFORMERS = "transformers' ResNet, ConvNeXt, ViT, DeiT, Swin, DINOv2, CLIP, SigLIP"
ARCHITECTURES = (
    Architecture("timm_resnet", "timm", _TIMM_RESNET_NAMES, _TIMM),
    Architecture("timm_mobilenet_v2", "timm", r"mobilenetv2_\d{3}d?", _TIMM),
    Architecture("timm_mobilenet_v3", "timm", _TIMM_MOBILENET_V3_NAMES, _TIMM),
    Architecture("timm_mobilenet_v4", "timm", _TIMM_MOBILENET_V4_NAMES, _TIMM),
    Architecture("timm_efficientnet", "timm", _TIMM_EFFICIENTNET_NAMES, _TIMM),
    Architecture("timm_convnext", "timm", _TIMM_CONVNEXT_NAMES, _TIMM),
    Architecture("timm_vit", "timm", _TIMM_VIT_NAMES, _TIMM),
    Architecture("timm_swin", "timm", _TIMM_SWIN_NAMES, _TIMM),
    Architecture("transformers_resnet", "transformers", "resnet", _TRANSFORMERS),
    Architecture("transformers_convnext", "transformers", "convnext(?:v2)?", _TRANSFORMERS),
    Architecture("transformers_vit", "transformers", "vit", _TRANSFORMERS),
    Architecture("transformers_deit", "transformers", "deit", _TRANSFORMERS),
    Architecture("transformers_swin", "transformers", "swin", _TRANSFORMERS),
    Architecture("transformers_dinov2", "transformers", "dinov2", _TRANSFORMERS),
    Architecture("transformers_clip", "transformers", "clip(?:_vision_model)?", _TRANSFORMERS),
    Architecture("transformers_siglip", "transformers", "siglip(?:_vision_model)?", _TRANSFORMERS),
)
