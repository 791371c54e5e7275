"""Reading a checkpoint's config.json, and refusing what it rules out before weights are read."""

import re
from collections.abc import Collection
from typing import Any

from infer_cli.models.layers import (
    Layers,
    ModelConfig,
    UnsupportedArchitecture,
    known_activation,
)

Size = tuple[int, int]  # A height and a width.

CONVOLUTIONAL_POOLINGS = ("avg", "max", "avgmax", "catavgmax")

# Arguments of every timm model that show in the weights' shapes, or matter only in training.
_HARMLESS = re.compile(r"num_classes|in_chans|(\w+_)?drop_(\w+_)?rate|bn_momentum|weight_init")
_BACKBONE_CLASS = re.compile(
    r"(CLIP|ConvNext(V2)?|DeiT|Dinov2|Siglip|Swin)(Vision)?"
    r"(Model|ModelWithProjection|Backbone|ForMaskedImageModeling)"
)


def as_size(size: Any) -> Size:
    """Return the size that a config gives as one number or as two."""
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def table_in(config: ModelConfig, key: str) -> ModelConfig:
    """Return a table of settings inside a config, which is empty if it is absent or null."""
    table = config.get(key) or {}
    if not isinstance(table, dict):
        raise ValueError(f"{key} is not a table of settings")
    return table


def refuse_backbone(net: Layers, config: ModelConfig) -> None:
    """Refuse a checkpoint that transformers saved from a class that has no classifier."""
    if any(_BACKBONE_CLASS.fullmatch(str(name)) for name in config.get("architectures") or ()):
        net.refuse_missing_head()


class TimmConfig:
    """The name of a timm model, and the arguments that it was created with.

    `known` lists the `model_args` that the builder reads, or that show in the weights. Any other
    could change the network unseen, so it is refused.
    """

    def __init__(self, net: Layers, config: ModelConfig, known: Collection[str]) -> None:
        self.name: str = config["architecture"]
        given = table_in(config, "model_args")
        self.arguments = {key: value for key, value in given.items() if value is not None}
        self._config = config
        unread = set(self.arguments) - {"global_pool", *known}
        if unknown := sorted(key for key in unread if not _HARMLESS.fullmatch(key)):
            raise UnsupportedArchitecture(f"its model_args set {', '.join(unknown)}")
        if self.arguments.get("num_classes", config.get("num_classes")) == 0:
            net.refuse_missing_head()

    @property
    def stated_pooling(self) -> str | None:
        pooling: str | None = self.arguments.get("global_pool", self._config.get("global_pool"))
        return pooling

    def pooling(self, known: Collection[str], default: str = "avg") -> str:
        pooling = default if self.stated_pooling is None else self.stated_pooling
        if pooling not in known:
            raise UnsupportedArchitecture(f"its pooling is {pooling!r}")
        return pooling

    def activation(self, default: str) -> str:
        return known_activation(self.arguments.get("act_layer", default))

    def image_size(self, default: int) -> Size:
        """Return the input size of a network that takes only one, or else the one in its name."""
        described = (table_in(self._config, "pretrained_cfg") or self._config).get("input_size")
        named = re.search(r"_(\d{3})(?:_|$)", self.name)
        usual = as_size(described[-2:] if described else int(named[1]) if named else default)
        size = as_size(self.arguments.get("img_size", usual))
        if size != usual and self.arguments.get("dynamic_img_size"):
            raise UnsupportedArchitecture("its input size is not the one that it was built for")
        return size
