"""timm's MobileNetV2."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.mobile import MobileDesign, MobileNetwork
from infer_cli.models.layers import Layers, ModelConfig

_DESIGN = MobileDesign(strides=(1, 2, 2, 2, 1, 2, 1), activation="relu6")


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    return MobileNetwork(net, config, _DESIGN).with_efficientnet_head()
