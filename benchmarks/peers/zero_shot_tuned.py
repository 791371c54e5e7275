"""CLASSES FOLDER: SigLIP through transformers, with the text read once and images in batches."""

import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

NAME, BATCH = "google/siglip-base-patch16-224", 8
classes, paths = sys.argv[1].split(","), sorted(Path(sys.argv[2]).iterdir())
dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
model, process = AutoModel.from_pretrained(NAME, dtype=dtype), AutoProcessor.from_pretrained(NAME)
with torch.inference_mode():
    texts = process(text=classes, padding="max_length", return_tensors="pt")
    vectors = torch.nn.functional.normalize(model.get_text_features(**texts).pooler_output)
    for start in range(0, len(paths), BATCH):
        some = paths[start : start + BATCH]
        images = process(images=[Image.open(p).convert("RGB") for p in some], return_tensors="pt")
        features = model.get_image_features(images.pixel_values.to(dtype)).pooler_output
        for path, best in zip(some, (features @ vectors.T).argmax(1)):
            print(path, classes[best], sep="\t")
