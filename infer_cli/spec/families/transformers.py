"""transformers' preprocessor_config.json and config.json."""

from typing import Any

from infer_cli.errors import Error
from infer_cli.preprocess import CenterCrop, ConvertColor, PadTo, Rescale, Resize
from infer_cli.preprocess.builtin import IMAGENET_MEAN, IMAGENET_STD, PILLOW_DECODE, normalize
from infer_cli.preprocess.checks import as_list
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from
from infer_cli.support.notes import note

ORIGIN = "transformers' configuration"

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.
_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CROP = {"do_center_crop": True, "crop_size": 224}
_SHORT = {"default_to_square": False}  # A bare number in `size` is the short side.
_RAW_BGR = {"do_normalize": False, "do_flip_channel_order": True}
_VIT = {"size": 224, "resample": 2, "default_to_square": True}
_VIT |= {"do_resize": True, "do_rescale": True, "do_normalize": True}
# Each image processor's defaults, where they differ from ViT's.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "vit": {},
    "siglip": {"resample": 3, **_SHORT},
    "beit": {"resample": 3, "crop_size": 224},
    "deit": {"size": 256, "resample": 3, **_CROP},
    "convnext": {"size": 384, "resample": 3, "crop_pct": 0.875, **_SHORT},
    "poolformer": {"resample": 3, "crop_pct": 0.9, **_SHORT, **_CROP, **_IMAGENET},
    "levit": {"resample": 3, **_SHORT, **_CROP, **_IMAGENET},
    "mobilenetv1": {"size": 256, **_SHORT, **_CROP},
    "mobilenetv2": {"size": 256, **_SHORT, **_CROP},
    "mobilevit": {"resample": 3, **_SHORT, **_CROP, "crop_size": 256, **_RAW_BGR},
    "efficientnet": {"size": 346, "resample": 3, "crop_size": 289, "include_top": True},
    "bit": {"resample": 3, **_SHORT, **_CROP, **_CLIP},
    "clip": {"resample": 3, **_SHORT, **_CROP, **_CLIP},
    "segformer": {"size": 512, **_IMAGENET},
    "pvt": {"resample": 3, **_IMAGENET},
}
# The processors that accept a setting, and then do nothing with it.
_IGNORED_BY = {
    "do_normalize": {"mobilevit"},
    "do_center_crop": {"segformer"},
    "do_pad": {"beit", "convnext", "efficientnet", "mobilenetv2", "mobilevit", "segformer"},
    "do_flip_channel_order": set(_PROCESSORS) - {"mobilevit"},
}
_KNOWN_SETTINGS = {
    *("do_resize", "size", "default_to_square", "use_square_size", "resample", "crop_pct"),
    *("do_center_crop", "crop_size", "do_pad", "pad_size", "do_flip_channel_order"),
    *("do_rescale", "rescale_factor", "rescale_offset", "include_top"),
    *("do_normalize", "image_mean", "image_std"),
    # The rest have no bearing on the pixels of a colour image.
    *("image_processor_type", "feature_extractor_type", "processor_class", "auto_map"),
    *("do_convert_rgb", "do_reduce_labels", "reduce_labels", "data_format", "input_data_format"),
    *("device", "return_tensors", "disable_grouping", "image_seq_length"),
}
_BY_MODEL_TYPE = {"resnet": "convnext", "regnet": "convnext", "cvt": "convnext", "dinov2": "bit"}
_BY_MODEL_TYPE |= {"convnextv2": "convnext", "swin": "vit", "swinv2": "vit"}


def recipe(model: ModelBundle) -> Recipe | None:
    processor, origin = model.json("preprocessor_config.json")
    config, config_origin = model.json("config.json")
    model_type = config.get("model_type", "vit").replace("_", "")
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    kind = kind.lower().split("imageprocessor")[0].split("featureextractor")[0]
    kind = kind or _BY_MODEL_TYPE.get(model_type, model_type)
    guessed = kind not in _PROCESSORS or not processor
    if not processor:
        if not (usual := _usual_processor(model, config.get("model_type"))):
            return None
        origin, processor = f"{usual[0]}'s defaults, as there is only {config_origin}", usual[1]
    settings = _settings(kind, processor, origin)
    steps = _geometry_steps(kind, settings) if processor else []
    steps = steps or [Resize(model.input.size, "pillow-bilinear")]
    if model.input.channels == 1:
        steps.insert(0, ConvertColor("gray"))
    steps += _value_steps(kind, settings, model)
    if settings.get("do_pad") and settings.get("pad_size"):
        steps.append(PadTo(_size(settings["pad_size"], square=True)))
    return Recipe(PILLOW_DECODE, tuple(steps), origin, guessed)


def _usual_processor(model: ModelBundle, model_type: object) -> tuple[str, dict[str, Any]] | None:
    """For a model type that does not use ImageNet's mean, return its name and likely settings."""
    size, is_checkpoint = list(model.input.size), model.graph.format == "checkpoint"
    if model_type == "clip" and is_checkpoint:
        return "CLIP", {"size": max(size), "crop_size": size}
    if model_type == "siglip" and is_checkpoint:
        return "SigLIP", {"size": size}
    return ("ViT", {}) if model_type == "vit" else None


def _settings(kind: str, processor: dict[str, Any], origin: str) -> dict[str, Any]:
    """Lay a file's settings over its processor's defaults, as transformers does."""
    unknown = [key for key, value in processor.items() if value not in (None, False)]
    if unknown := [key for key in unknown if key not in _KNOWN_SETTINGS and key[:1] != "_"]:
        listed = ", ".join(unknown)
        note(f"{origin} has settings that are not known, and so are not applied: {listed}")
    defaults = _VIT | _PROCESSORS.get(kind, {})
    # A null turns a step off. Where a step cannot do without the value, the default stays.
    nulls: dict[str, Any] = {"default_to_square": False, "include_top": False}
    nulls |= {key: False for key in processor if key.startswith("do_")}
    nulls |= {"crop_pct": None} if kind == "poolformer" else {}
    settings = defaults | {key: nulls[key] for key in processor if key in nulls}
    settings |= {key: value for key, value in processor.items() if value is not None}
    if kind == "clip" and settings.get("use_square_size"):
        settings["size"] = [defaults["size"]] * 2
    return settings | {key: False for key, kinds in _IGNORED_BY.items() if kind in kinds}


def _size(value: Any, square: bool) -> int | tuple[int, int]:
    """Parse transformers' `size` into a short side, or into a height and a width."""
    if isinstance(value, dict):
        value = {key: side for key, side in value.items() if side is not None}
        if set(value) == {"shortest_edge"}:
            return int(value["shortest_edge"])
        if set(value) != {"height", "width"}:
            raise Error(f"the size {value} is not supported")
        return value["height"], value["width"]
    if isinstance(value, list):
        return value[0], value[1]
    return (value, value) if square else int(value)


def _geometry_steps(kind: str, settings: dict[str, Any]) -> list[Transform]:
    size, steps = settings["size"], list[Transform]()
    filter = f"pillow-{_FILTERS[settings['resample']]}"
    if settings["do_resize"] and isinstance(size, dict) and size.get("max_height"):
        box = size["max_height"], size["max_width"]
        steps.append(Resize(box, filter, "torchvision", "contain"))
    elif settings["do_resize"]:
        size = _size(size, settings["default_to_square"])
        if kind == "convnext" and isinstance(size, int):
            if size < 384:  # Here the size is the final crop.
                steps += [Resize(int(size / settings["crop_pct"]), filter, "torchvision")]
            steps += [CenterCrop(size) if size < 384 else Resize((size, size), filter)]
        else:
            if kind == "poolformer" and settings["crop_pct"]:
                sides = [int(side / settings["crop_pct"]) for side in as_list(size)]
                size = sides[0] if len(set(sides)) == 1 else (sides[0], sides[1])
            elif kind == "levit" and isinstance(size, int):
                size = int(256 / 224 * size)
            steps.append(Resize(size, filter, "torchvision"))
    if settings.get("do_center_crop"):
        steps.append(CenterCrop(_size(settings["crop_size"], square=True)))
    return steps


def _value_steps(kind: str, settings: dict[str, Any], model: ModelBundle) -> list[Transform]:
    factor = settings.get("rescale_factor", 1 / 255) if settings["do_rescale"] else 1
    mean, std = (as_list(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))
    if model.input.channels == 1:
        mean, std = ([sum(values) / len(values)] for values in (mean, std))
    divisor = std
    if not settings["do_normalize"]:
        mean, divisor = [0.0] * len(std), [1.0] * len(std)
    if kind == "efficientnet":
        offset = settings.get("rescale_offset") and settings["do_rescale"]
        mean = [m + 1 for m in mean] if offset else mean
        divisor = [d * s for d, s in zip(divisor, std)] if settings["include_top"] else divisor
    plain = not any(mean) and set(divisor) == {1}
    steps: list[Transform] = [Rescale(factor) if plain else normalize(mean, divisor, 1 / factor)]
    return [*steps, ConvertColor("bgr")] if settings.get("do_flip_channel_order") else steps


def labels(model: ModelBundle) -> Labels | None:
    config, origin = model.json("config.json")
    if not (names := config.get("id2label")):
        return None
    parsed = labels_from(names, origin)
    # transformers invents these when nobody gave it names.
    return None if all(n == f"LABEL_{i}" for i, n in enumerate(parsed.names)) else parsed


def scores(model: ModelBundle) -> str | None:
    config, _ = model.json("config.json")
    return "sigmoid" if config.get("problem_type") == "multi_label_classification" else None
