"""Building an ONNX graph from a checkpoint's configuration and safetensors, without PyTorch."""

import json
import re
import shlex
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from infer_cli.errors import ModelError, install_hint
from infer_cli.formats.draft import Draft
from infer_cli.formats.tape import InvalidGraph
from infer_cli.models.architectures import ARCHITECTURES
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture


def build(name: str, config_file: Path, weights: Callable[[], list[Path]]) -> Draft:
    """Build the network that config.json names, with the weights of some safetensors files.

    `weights` may have to download them, so it is not called if the config alone is refused.
    """
    config = read_config(config_file)
    architecture = str(config.get("architecture", config.get("model_type", "unknown")))
    try:
        module = _import_architecture(library_of(config), architecture)
        net = Layers(name, weights)
        image, logits = module.build(net, config)
        net.check_all_used()
    except UnsupportedArchitecture as error:
        hint = _export_hint(name)
        raise ModelError(f"cannot build {name} ({architecture}): {error}", hint=hint) from None
    except (InvalidGraph, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise ModelError(f"the weights of {name} do not fit its config.json: {error}") from error
    return Draft(net, {"pixel_values": image}, {"logits": logits})


def _import_architecture(library: str, name: str) -> ModuleType:
    for row in ARCHITECTURES:
        if row.library == library and re.fullmatch(row.names, name):
            return import_module(f"{__package__}.architectures.{row.module}")
    families = dict.fromkeys(row.family for row in ARCHITECTURES)
    raise UnsupportedArchitecture(f"only {' and '.join(families)} are built in")


def library_of(config: ModelConfig) -> str:
    return "timm" if "architecture" in config else "transformers"


def read_config(path: Path) -> ModelConfig:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} is not a model's configuration")
    return config


def _export_hint(name: str) -> str:
    command = f"python -m infer_cli.models.export {shlex.quote(name)} exported"
    needs = f"For what that needs, {install_hint('export')}"
    return f"export it to ONNX with `{command}`, then use -m exported. {needs}"
