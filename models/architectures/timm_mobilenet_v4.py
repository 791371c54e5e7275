"""timm's MobileNetV4: convolutional, anti-aliased, and the hybrids with attention."""

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.mobile import MobileDesign, MobileNetwork
from infer_cli.models.layers import Layers, ModelConfig


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    name = config["architecture"]
    design = MobileDesign(
        strides=(2, 2, 2, 2, 1),
        activation="gelu" if "hybrid_large" in name else "relu",
        antialiasing="average" if "_aa_" in name else "blur" if "_blur_" in name else None,
    )
    return MobileNetwork(net, config, design).with_mobilenet_v3_head()
