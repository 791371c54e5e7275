"""Record what each library's own preprocessing makes of a few pictures.

    pip install torch torchvision timm transformers keras opencv-python-headless matplotlib psutil
    pip install --no-deps ultralytics paddleclas
    python tests/generators/preprocessing.py

Writes tests/data/preprocessing.json, which says for each case what a model of that family would
bring along, and tests/data/preprocessing.npz, with the pictures and the tensors.
"""

import importlib.util
import io
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

os.environ |= {"KERAS_BACKEND": "torch", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}

import cv2
import keras
import numpy as np
import timm
import transformers
import yaml
from PIL import Image
from torchvision.transforms._presets import ImageClassification
from ultralytics.data.augment import classify_transforms

ROOT = Path(__file__).parents[2]
# Sizes at which floor and round, and the two rules for the crop's offset, give different results.
SIZES = [(41, 57), (62, 40), (36, 43), (13, 19)]
photo = np.asarray(Image.open(ROOT / "test_data/cat.jpg"))[40::3, 60::3]
pictures = [Image.fromarray(photo[:height, :width]) for height, width in SIZES]
cases, arrays = {}, {f"picture_{n}": np.asarray(p) for n, p in enumerate(pictures)}


def case(name, transform, **belongings):
    tensors = np.stack([np.asarray(transform(picture), np.float32) for picture in pictures])
    cases[name], arrays[name] = belongings, tensors


for name, settings in {
    "center": {"crop_pct": 0.95, "interpolation": "bicubic"},
    "defaults": {},
    "squash": {"crop_pct": 0.9, "crop_mode": "squash", "interpolation": "bilinear"},
    "border": {"crop_pct": 1.0, "crop_mode": "border", "mean": [0.4, 0.5, 0.6]},
    "oblong": {"input_size": [3, 12, 16], "interpolation": "lanczos"},
    "past_the_edge": {"crop_pct": 1.15, "interpolation": "nearest"},
}.items():
    settings = {"input_size": [3, 16, 16]} | settings
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    config = {"architecture": "any", "pretrained_cfg": settings}
    case(f"timm_{name}", transform, files={"config.json": json.dumps(config)})

SQUARE, SHORT = {"height": 16, "width": 16}, {"shortest_edge": 18}
for name, (kind, settings) in {
    "vit": ("ViTImageProcessor", {"size": {"height": 12, "width": 16}}),
    "vit_old": ("ViTFeatureExtractor", {"size": 16, "resample": 3}),
    "vit_raw": ("ViTImageProcessor", {"size": 16, "do_normalize": False, "do_rescale": False}),
    "convnext": ("ConvNextImageProcessor", {"size": {"shortest_edge": 16}, "crop_pct": 0.8}),
    "convnext_old": ("ConvNextFeatureExtractor", {"size": 16, "resample": 2}),
    "deit": ("DeiTImageProcessor", {"size": 19, "crop_size": 16}),
    "beit": ("BeitImageProcessor", {"size": 16, "crop_size": 12}),
    "bit": ("BitImageProcessor", {"size": SHORT, "crop_size": SQUARE}),
    "clip": ("CLIPImageProcessor", {"size": 17, "crop_size": 16}),
    "siglip": ("SiglipImageProcessor", {"size": SQUARE}),
    "levit": ("LevitImageProcessor", {"size": {"shortest_edge": 16}, "crop_size": SQUARE}),
    "poolformer": ("PoolFormerImageProcessor", {"size": {"shortest_edge": 16}, "crop_size": 16}),
    "mobilenet_v1": ("MobileNetV1ImageProcessor", {"size": SHORT, "crop_size": SQUARE}),
    "mobilenet_v2": ("MobileNetV2ImageProcessor", {"size": SHORT, "crop_size": SQUARE}),
    "mobilevit": ("MobileViTImageProcessor", {"size": SHORT, "crop_size": SQUARE}),
    "efficientnet": ("EfficientNetImageProcessor", {"size": SQUARE, "rescale_offset": True}),
    "segformer": ("SegformerImageProcessor", {"size": SQUARE}),
    "pvt": ("PvtImageProcessor", {"size": SQUARE}),
}.items():
    key = "feature_extractor_type" if "Feature" in kind else "image_processor_type"
    text = json.dumps({key: kind} | settings)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(text)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    case(
        f"transformers_{name}",
        lambda picture, processor=processor: processor(picture)["pixel_values"][0],
        files={"preprocessor_config.json": text},
    )

case("torchvision", ImageClassification(crop_size=14, resize_size=16), recipe="torchvision")

for name, size in {"square": (16, 16), "oblong": (12, 16)}.items():
    metadata = {"task": "classify", "imgsz": str(list(size))}
    case(f"ultralytics_{name}", classify_transforms(size), metadata=metadata)


def with_keras(mode, picture):
    picture.save(file := io.BytesIO(), "PNG")
    array = keras.utils.img_to_array(keras.utils.load_img(file, target_size=(12, 16)))
    if mode == "none":
        return keras.applications.efficientnet.preprocess_input(array)
    return keras.applications.imagenet_utils.preprocess_input(array, mode=mode)


for mode in ("caffe", "tf", "torch", "none"):
    case(f"keras_{mode}", lambda p, mode=mode: with_keras(mode, p), recipe=f"keras-{mode}")

# These operators are plain NumPy and OpenCV, so Paddle itself need not be installed.
source = Path(importlib.util.find_spec("paddleclas").origin).with_name("deploy")
for absent in ("six", "paddle.vision.transforms", "paddleclas.deploy.python.det_preprocess"):
    sys.modules[absent] = MagicMock()
spec = importlib.util.spec_from_file_location("paddle_ops", source / "python/preprocess.py")
spec.loader.exec_module(paddle := importlib.util.module_from_spec(spec))


def with_paddle(operations, picture):
    array = np.asarray(picture)
    for operation in operations:
        ((name, settings),) = operation.items()
        array = getattr(paddle, name)(**settings or {})(array)
    return array


for name, resize in {
    "default": {"resize_short": 18},
    "pillow": {"resize_short": 18, "backend": "pil", "interpolation": "bicubic"},
    "stretched": {"size": [20, 17], "interpolation": "area"},
}.items():
    values = {"scale": "1.0/255.0", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4], "order": ""}
    operations = [{"ResizeImage": resize}, {"CropImage": {"size": 16}}, {"NormalizeImage": values}]
    operations.append({"ToCHWImage": None})
    files = {"inference_cls.yaml": yaml.dump({"PreProcess": {"transform_ops": operations}})}
    case(f"paddle_{name}", lambda p, ops=operations: with_paddle(ops, p), files=files)

# OpenCV's filters at whole and fractional scales, up and down.
source = arrays["picture_2"][:, :42]
for name in ("linear", "nearest", "cubic", "area"):
    flag = getattr(cv2, f"INTER_{name.upper()}")
    for height, width in [(18, 21), (12, 14), (9, 7), (13, 17), (40, 11), (37, 45)]:
        resized = cv2.resize(source, (width, height), interpolation=flag)
        arrays[f"opencv|{name}|{height}|{width}"] = resized

(ROOT / "tests/data/preprocessing.json").write_text(json.dumps(cases, indent=1) + "\n")
np.savez_compressed(ROOT / "tests/data/preprocessing.npz", **arrays)
