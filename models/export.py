"""Exporting a checkpoint that is not built in to ONNX, through timm or transformers.

    python -m infer_cli.models.export MODEL FOLDER

MODEL is whatever `-m` takes. No code that comes with it is run, and no pickle is opened.
"""

import shutil
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from infer_cli.errors import Error, ModelError, install_hint
from infer_cli.formats.folders import MODEL_CONFIG, ModelPlace
from infer_cli.models.build import library_of, read_config
from infer_cli.models.folder_contents import likely_sidecars
from infer_cli.models.locating import open_model

_USAGE = "usage: python -m infer_cli.models.export MODEL FOLDER"

_Network = tuple[Any, list[int]]  # A PyTorch module, and the shape of one image for it.


def export(target: Path, place: ModelPlace) -> None:
    """Make a folder with model.onnx and the checkpoint's sidecar files."""
    import torch

    folder, names = place
    if not place.is_checkpoint or not folder.has(MODEL_CONFIG):
        raise ModelError(f"{names[0]} is not a safetensors checkpoint with a config.json beside it")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Tracing warns of every size that it takes as fixed.
        (draft := Path(scratch, "exported")).mkdir()
        for path in folder.fetch(likely_sidecars(folder.file_names(), names[0])):
            shutil.copyfile(path, draft / path.name)
        is_timm = library_of(read_config(draft / MODEL_CONFIG)) == "timm"
        network, image_shape = (_from_timm if is_timm else _from_transformers)(draft, place)
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, *image_shape),),
            str(draft / "model.onnx"),
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
            dynamo=False,
        )
        draft.rename(target)


def _weights(place: ModelPlace) -> dict[str, Any]:
    from safetensors.torch import load_file

    tensors = (item for path in place.folder.fetch(place.names) for item in load_file(path).items())
    return {name.removeprefix("timm_model."): tensor for name, tensor in tensors}


def _from_timm(configs: Path, place: ModelPlace) -> _Network:
    import timm

    network = timm.create_model(f"local-dir:{configs}", exportable=True)
    network.load_state_dict(_weights(place))
    return network, list(network.pretrained_cfg["input_size"])


def _from_transformers(configs: Path, place: ModelPlace) -> _Network:
    import transformers
    from PIL import Image

    config = transformers.AutoConfig.from_pretrained(configs, trust_remote_code=False)
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if type(config) not in classifiers:
        raise ModelError(f"transformers has no image classifier of the type {config.model_type}")
    choices = classifiers[type(config)]  # Some types have one with a distillation head as well.
    choices = choices if isinstance(choices, tuple) else (choices,)
    kind = next((c for c in choices if c.__name__ in (config.architectures or ())), choices[0])
    network, report = kind.from_pretrained(
        None, config=config, state_dict=_weights(place), dtype="float32", output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):  # transformers fills these with noise.
        raise ModelError(f"the checkpoint has no {missing[0]}: it may be a feature extractor")
    network.register_forward_hook(lambda _module, _inputs, outputs: outputs.logits)
    vision = getattr(config, "vision_config", config)
    size = getattr(vision, "image_size", 224)
    if (configs / "preprocessor_config.json").is_file():
        process = transformers.AutoImageProcessor.from_pretrained(configs, trust_remote_code=False)
        size = process(Image.new("RGB", (64, 64)))["pixel_values"][0].shape[-2:]
    sides = [size, size] if isinstance(size, int) else size
    return network, [getattr(vision, "num_channels", 3), *sides]


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        sys.exit(_USAGE)
    name, target = arguments[0], Path(arguments[1])
    if target.exists():
        sys.exit(f"error: {target} exists already\nhint: name a new folder")
    try:
        open_model(name, partial(export, target))
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is not installed\nhint: {install_hint('export')}")
    except Error as error:
        sys.exit(f"error: {error}" + (f"\nhint: {error.hint}" if error.hint else ""))
    except (OSError, RuntimeError, ValueError) as error:  # How the libraries refuse a model.
        sys.exit(f"error: cannot export {name}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
