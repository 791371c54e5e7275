"""Building an ONNX graph from a checkpoint's configuration and safetensors, without PyTorch."""

import json
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from infer_cli.errors import ModelError
from infer_cli.formats.draft import Draft
from infer_cli.formats.tape import InvalidGraph
from infer_cli.models.architectures import ARCHITECTURES
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture


def build(name: str, files: list[Path]) -> Draft:
    """Build the network that config.json names, with the weights of the safetensors files."""
    config = _read_config(name, files)
    library = "timm" if "architecture" in config else "transformers"
    architecture = str(config.get("architecture", config.get("model_type", "unknown")))
    try:
        module = _import_architecture(library, architecture)
        net = Layers(name, (path for path in files if path.suffix == ".safetensors"))
        image, logits = module.build(net, config)
        net.check_all_used()
    except UnsupportedArchitecture as error:
        hint = _export_hint(name, library)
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


def _read_config(name: str, files: list[Path]) -> ModelConfig:
    path = next((path for path in files if path.name == "config.json"), None)
    if path is None:
        hint = "put its config.json beside it"
        raise ModelError(f"{name} holds weights without their network", hint=hint)
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} is not a model's configuration")
    return config


def _export_hint(name: str, library: str) -> str:
    source = name.removeprefix("hf:")
    if library == "transformers":
        command = f"optimum-cli export onnx --model {source} --task image-classification exported"
        return f"export it to ONNX with `{command}`, then use -m exported"
    source = f"hf-hub:{source}" if name.startswith("hf:") else f"local-dir:{source}"
    model = f"timm.create_model({source!r}, pretrained=True, exportable=True).eval()"
    call = f"timm.utils.onnx_export({model}, 'model.onnx')"
    return f"export it to ONNX with {call}, and keep its config.json beside the file"
