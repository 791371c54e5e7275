"""The architectures that are built from a checkpoint: a table, and one module for each.

A module has `build(net, config)`, which adds the network to `net` and returns its input and logits.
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
ARCHITECTURES = (
    Architecture("timm_resnet", "timm", _TIMM_RESNET_NAMES, "timm and transformers ResNets"),
    Architecture("transformers_resnet", "transformers", "resnet", "timm and transformers ResNets"),
    Architecture("transformers_vit", "transformers", "vit", "transformers ViT"),
)
