"""timm's EfficientNet: B0 to L2, lite, the Edge TPU ones, V2 and TinyNet, with their tf_ forms."""

import re
from dataclasses import replace

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.mobile import MobileDesign, MobileNetwork
from infer_cli.models.layers import Layers, ModelConfig

_SIX_STAGES, _SEVEN_STAGES = (1, 2, 2, 2, 1, 2), (1, 2, 2, 2, 1, 2, 1)
_PLAIN = MobileDesign(_SEVEN_STAGES, "silu", se_gate="sigmoid")
_V2 = replace(_PLAIN, plain_convolutions_skip=True)
_DESIGNS = {  # The first pattern that is found in the name decides.
    "v2_(m|l|xl)$": _V2,
    "v2_": replace(_V2, strides=_SIX_STAGES),
    "_lite": MobileDesign(_SEVEN_STAGES, "relu6"),
    "_e[sml]": MobileDesign(_SIX_STAGES, "relu", first_stage_skips=False),
    "_blur_": replace(_PLAIN, antialiasing="blur"),
    "_pruned": replace(_PLAIN, epsilon=1e-3, tf_padding=True),
}


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    name = config["architecture"]
    design = next((row for pattern, row in _DESIGNS.items() if re.search(pattern, name)), _PLAIN)
    return MobileNetwork(net, config, design).with_efficientnet_head()
