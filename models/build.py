"""Building an ONNX graph from a checkpoint's configuration and safetensors, without PyTorch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from infer_cli.errors import ModelError
from infer_cli.formats.draft import Draft
from infer_cli.formats.tape import InvalidGraph, Value
from infer_cli.models import timm_resnet, transformers_nets
from infer_cli.models.layers import Layers, Unsupported


def build(name: str, files: list[Path]) -> Draft:
    config = _read_config(name, files)
    from_timm = "architecture" in config
    architecture = str(config.get("architecture" if from_timm else "model_type", "unknown"))
    try:
        if not (
            timm_resnet.knows(architecture) if from_timm else architecture in ("resnet", "vit")
        ):
            raise Unsupported(
                "only timm and transformers ResNets and transformers ViT are built in"
            )
        net = Layers(path for path in files if path.suffix == ".safetensors")
        if not any(map(net.has, ("fc", "fc.1", "classifier", "classifier.1"))):
            raise ModelError(
                f"{name} has no classification head that we know: it may be a feature extractor",
                hint="use a checkpoint fine-tuned for classification, or export this one to ONNX",
            )
        image, logits = _network(net, architecture, config)
        net.check_all_used(harmless=("vit.pooler.", "mask_token", ".filt"))
    except Unsupported as error:
        raise ModelError(
            f"cannot build {name} ({architecture}): {error}", hint=_export_hint(name, from_timm)
        ) from None
    except (InvalidGraph, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise ModelError(f"the weights of {name} do not fit its config.json: {error}") from error
    return Draft(net, {"pixel_values": image}, {"logits": logits})


def _network(net: Layers, architecture: str, config: Mapping[str, Any]) -> tuple[Value, Value]:
    if "architecture" in config:
        resnet = timm_resnet.TimmResNet(net, architecture, config)
        image = net.value(np.float32, (None, resnet.channels, None, None))
        return image, resnet(image)
    if architecture == "resnet":
        channels = net.shape(transformers_nets.RESNET_STEM)[1]
        image = net.value(np.float32, (None, channels, None, None))
        return image, transformers_nets.resnet(net, config, image)
    size = config.get("image_size", 224)
    height, width = (size, size) if isinstance(size, int) else size
    image = net.value(np.float32, (None, net.shape(transformers_nets.VIT_STEM)[1], height, width))
    return image, transformers_nets.vit(net, config, image)


def _read_config(name: str, files: list[Path]) -> dict[str, Any]:
    path = next((path for path in files if path.name == "config.json"), None)
    if path is None:
        raise ModelError(
            f"{name} holds weights without their network", hint="put its config.json beside it"
        )
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} is not a model's configuration")
    return config


def _export_hint(name: str, from_timm: bool) -> str:
    source = name.removeprefix("hf:")
    if not from_timm:
        return (
            f"export it to ONNX with `optimum-cli export onnx --model {source} "
            "--task image-classification exported`, then use -m exported"
        )
    source = f"hf-hub:{source}" if name.startswith("hf:") else f"local-dir:{source}"
    return (
        f"export it to ONNX with timm.utils.onnx_export(timm.create_model({source!r}, "
        "pretrained=True, exportable=True).eval(), 'model.onnx'), and keep its config.json "
        "beside the file"
    )
