"""Record what timm and transformers answer for the hub models.

    pip install torch torchvision timm transformers
    python tests/generators/hub_logits.py IMAGENET_FOLDER

Writes tests/data/hub/NAME.npz: every logit for the photographs in test_data/, and the five best
classes with their logits for each file of IMAGENET_FOLDER, in sorted order.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

ROOT = Path(__file__).parents[2]


def with_timm(repo):
    model = timm.create_model(f"hf-hub:{repo}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None])[0]


def with_transformers(repo):
    model = transformers.AutoModelForImageClassification.from_pretrained(repo).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(repo, backend="pil")
    return lambda image: model(**processor(image, return_tensors="pt")).logits[0]


MODELS = {
    "resnet18": (with_timm, "timm/resnet18.a1_in1k"),
    "resnet50": (with_timm, "timm/resnet50.a1_in1k"),
    "microsoft-resnet-50": (with_transformers, "microsoft/resnet-50"),
    "vit-base": (with_transformers, "google/vit-base-patch16-224"),
}


def logits(predict, paths):
    with torch.inference_mode():
        return np.stack([predict(Image.open(p).convert("RGB")).numpy() for p in sorted(paths)])


for name, (library, repo) in MODELS.items():
    predict = library(repo)
    imagenet = logits(predict, Path(sys.argv[1]).iterdir())
    best = np.argsort(-imagenet, axis=1, kind="stable")[:, :5]
    np.savez_compressed(
        ROOT / "tests/data/hub" / name,
        photos=logits(predict, (ROOT / "test_data").glob("*.jpg")),
        imagenet_classes=best.astype(np.int16),
        imagenet_logits=np.take_along_axis(imagenet, best, 1),
    )
