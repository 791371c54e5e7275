"""Reading a checkpoint's config.json, which names its network."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.errors import ModelError

USUAL_PREPROCESSING = "infer_cli.usual-config"
"""The key in a graph's metadata for a timm config that stands in for a missing one."""

TIMM_DEFAULTS = Path(__file__).with_name("timm_defaults.csv")  # Those configs are made from it.
ARCH_HINT = "name its architecture, as in --arch resnet18, or put its config.json beside it"

_LIBRARY_KEYS = {"pretrained_cfg", "architectures", "transformers_version"}


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} is not a model's configuration")
    return config


def is_a_librarys_config(path: Path) -> bool:
    """Whether timm or transformers wrote a config.json. Training scripts use that name too."""
    with suppress(ModelError):
        return bool(read_config(path).keys() & _LIBRARY_KEYS)
    return False


def library_of(config: Mapping[str, Any]) -> str:
    return "timm" if "architecture" in config else "transformers"


def architecture_of(config: Mapping[str, Any]) -> str | None:
    """Return the name of the network, or None if the config is neither timm's nor transformers'."""
    name = config.get("architecture", config.get("model_type"))
    return None if name is None else str(name)
