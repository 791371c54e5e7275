"""Exporting one of transformers' image classifiers or backbones."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from infer_cli.errors import ModelError
from infer_cli.models.configs import read_config
from infer_cli.models.exporting.networks import Network, read_tensors
from infer_cli.models.exporting.tracing import save_checked
from infer_cli.models.parts import Part
from infer_cli.support.notes import note


class _Logits(torch.nn.Module):
    """A classifier that takes only pixels, and gives only logits."""

    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.classifier(pixels, return_dict=True).logits


class _Features(torch.nn.Module):
    """A backbone that gives its pooled output, or else the mean over its tokens or places."""

    def __init__(self, backbone: torch.nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: torch.Tensor) -> Any:
        outputs = self.backbone(pixels, return_dict=True)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state
        return hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))


def export(
    name: str,
    config_file: str,
    processor_file: str | None,
    weights: list[str],
    target: str,
    part: Part,
) -> None:
    config = _configuration(name, read_config(Path(config_file)))
    has_head = part == "classifier"
    model_class = _classifier_class(name, config) if has_head else _backbone_class(name, config)
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=read_tensors(weights),
        dtype="float32",
        attn_implementation="eager",
        ignore_mismatched_sizes=True,  # They are refused below, by name.
        output_loading_info=True,
    )
    misfit = f"the weights of {name} do not fit its config.json"
    if missing := sorted(report["missing_keys"]):  # transformers fills these with noise.
        raise ModelError(f"{misfit}: they have no {missing[0]}, and may be a feature extractor's")
    for key, given, wanted in sorted(report["mismatched_keys"]):
        shapes = f"{list(given)}, where the network's is {list(wanted)}"
        raise ModelError(f"{misfit}: the shape of {key} is {shapes}")
    if unused := sorted(report["unexpected_keys"]):
        note(f"transformers does not use {len(unused)} of {name}'s weights, such as {unused[0]}")
    module = _Logits(model) if has_head else _Features(model)
    network = Network(module, _image_shape(config, processor_file), {})
    save_checked(name, network, Path(target), {})


def _configuration(name: str, settings: dict[str, Any]) -> Any:
    if (model_type := str(settings["model_type"])) not in transformers.CONFIG_MAPPING:
        message = f"transformers {transformers.__version__} has no {model_type}, which {name} needs"
        raise ModelError(message, hint="check the name in its config.json, or upgrade transformers")
    return transformers.CONFIG_MAPPING[model_type].from_dict(_without_implementations(settings))


def _without_implementations(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop settings such as `attn_implementation`, which can name a kernel's code on the hub."""
    return {
        key: _without_implementations(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if "_implementation" not in key
    }


def _classifier_class(name: str, config: Any) -> Any:
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if type(config) not in classifiers:
        raise ModelError(f"{name} is a {config.model_type} model, which is no image classifier")
    choices = classifiers[type(config)]  # Some types have one with a distillation head as well.
    choices = choices if isinstance(choices, tuple) else (choices,)
    return next((c for c in choices if c.__name__ in (config.architectures or ())), choices[0])


def _backbone_class(name: str, config: Any) -> Any:
    backbone = transformers.MODEL_MAPPING.get(type(config), None)
    if getattr(backbone, "main_input_name", None) != "pixel_values":
        raise ModelError(f"{name} is a {config.model_type} model, which is not of images alone")
    return backbone


def _image_shape(config: Any, processor_file: str | None) -> tuple[int, ...]:
    """Return the shape that the model's image processor gives, or else the one in its config."""
    vision = getattr(config, "vision_config", config)
    size = getattr(vision, "image_size", None) or 224
    if processor_file:
        process = transformers.AutoImageProcessor.from_pretrained(
            processor_file, config=config, trust_remote_code=False
        )
        size = process(Image.new("RGB", (64, 64)))["pixel_values"][0].shape[-2:]
    sides = (size, size) if isinstance(size, int) else size
    return getattr(vision, "num_channels", 3), *sides
