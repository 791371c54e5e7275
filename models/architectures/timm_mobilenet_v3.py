"""timm's MobileNetV3: large, small, their minimal forms, and the early `rw`."""

from dataclasses import replace

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.mobile import MobileDesign, MobileNetwork
from infer_cli.models.layers import Layers, ModelConfig

_LARGE = MobileDesign(
    strides=(1, 2, 2, 2, 1, 2, 1),
    activation="hard_swish",
    relu_stages=3,
    se_activation="relu",
    se_gate="hard_sigmoid",
)
_SMALL = replace(_LARGE, strides=(2, 2, 2, 1, 2, 1), relu_stages=2)
_RW = replace(_LARGE, se_activation=None, first_stage_skips=False, epsilon=1e-3)


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    words = config["architecture"].split("_")
    design = _SMALL if "small" in words else _RW if "rw" in words else _LARGE
    if "minimal" in words:
        design = replace(design, activation="relu", relu_stages=0, se_gate=None)
    return MobileNetwork(net, config, design).with_mobilenet_v3_head()
