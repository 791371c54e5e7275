"""Building an ONNX graph from a checkpoint's configuration and safetensors, without PyTorch."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType

from infer_cli.errors import ModelError
from infer_cli.formats.draft import Draft
from infer_cli.formats.graph import EMBEDDING
from infer_cli.formats.tape import InvalidGraph
from infer_cli.models.architectures import ARCHITECTURES
from infer_cli.models.blocks.towers import text_metadata
from infer_cli.models.configs import architecture_of, library_of
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture
from infer_cli.models.parts import Part


def build(
    name: str,
    config: ModelConfig,
    weights: Callable[[], list[Path]],
    config_name: str = "its config.json",
    metadata: Mapping[str, str] | None = None,
    part: Part = "classifier",
) -> Draft:
    """Build the network that a config names, or raise `UnsupportedArchitecture`.

    `weights` returns the safetensors files. It may have to download them, so it is not called if
    the config alone is refused.
    """
    library, architecture = library_of(config), architecture_of(config) or ""
    module, net = _import_architecture(library, architecture), Layers(name, weights)
    input_name, output_name = "pixel_values", "logits" if part == "classifier" else EMBEDDING
    try:
        if part == "text":
            input_name, (x, y) = "input_ids", module.text_embedding(net, config)
            metadata = text_metadata(net)
        elif part == "backbone" and hasattr(module, "image_embedding"):
            x, y = module.image_embedding(net, config)
        else:
            if part == "backbone":
                net.do_without_head(f"{architecture}." if library == "transformers" else "")
            x, y = module.build(net, config)
        net.check_all_used()
    except (InvalidGraph, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise ModelError(f"the weights of {name} do not fit {config_name}: {error}") from error
    return Draft(net, {input_name: x}, {output_name: y}, metadata)


def _import_architecture(library: str, name: str) -> ModuleType:
    for row in ARCHITECTURES:
        if row.library == library and re.fullmatch(row.names, name):
            return import_module(f"{__package__}.architectures.{row.module}")
    families = dict.fromkeys(row.family for row in ARCHITECTURES)
    raise UnsupportedArchitecture(f"only these are built in: {', '.join(families)}")
