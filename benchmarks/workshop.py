"""What the benchmarks need, made once under benchmarks/work: peers, models and image folders."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent.resolve()
WORK = HERE / "work"
INFER_CLI = Path(sys.executable).with_name("infer-cli")

# Each peer has an environment of its own. Without its dependencies OpenVINO has no telemetry.
PACKAGES = {
    "onnxruntime": [["onnxruntime", "pillow"]],
    "openvino": [["numpy", "pillow", "simplejpeg", "cykooz.resizer"], ["--no-deps", "openvino"]],
    "timm": [["torch", "torchvision", "timm", "transformers", "onnx"]],
    "siglip": [["torch", "transformers", "sentencepiece", "protobuf", "pillow"]],
    "mindspore": [["mindspore", "numpy<2", "huggingface_hub", "safetensors"]],
}


def python_of(peer):
    if not (folder := WORK / peer).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for arguments in PACKAGES[peer]:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *arguments], check=True)
    return folder / "bin/python"


def resnet50(ending):
    if not (path := WORK / f"resnet50.{ending}").exists():
        python = python_of("timm" if ending == "onnx" else "mindspore")
        subprocess.run([python, HERE / f"peers/export_{ending}.py", path], check=True)
    return path


def peer(name, images, model=None):
    model = "resnet50.a1_in1k" if name == "timm" else model
    model = model or resnet50("mindir" if name == "mindspore" else "onnx")
    return [python_of(name), HERE / f"peers/with_{name}.py", model, images]


def script(name, images, model=None):
    """`tuned` is a practised user's OpenVINO script, and `best` is that script improved."""
    model = model or resnet50("onnx")
    return [python_of("openvino"), HERE / f"peers/openvino_{name}.py", model, images]


def ours(*arguments):
    return [INFER_CLI, "classify", *arguments]


def folder_of(kind, count, half=None):
    """A folder of `count` links, which go round the ImageNet or the camera photographs.

    With `half` 0 or 1 they go round the even or the odd ones.
    """
    if not (data := os.environ.get("INFER_CLI_TEST_DATA")):
        raise SystemExit("set INFER_CLI_TEST_DATA to a folder with imagenet/images and camera")
    source = Path(data).resolve() / ("imagenet/images" if kind == "imagenet" else kind)
    photos = photos_in(source)
    if half is None:
        return linked(f"{kind}-{count}", photos, count)
    return linked(f"{kind}-{count}-half{half}", photos[half::2], count)


def photos_in(folder):
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))


def linked(name, photos, count):
    """The work folder of this name. If it is new, it gets `count` links that go round `photos`."""
    if not (folder := WORK / name).exists():
        folder.mkdir(parents=True)
        for number, photo in zip(range(count), itertools.cycle(photos)):
            (folder / f"{number:06}.jpg").symlink_to(photo)
    return folder
