"""NAME PATH: timm on the CPU as its inference script runs: a loader process, and channels last."""

import sys

import timm
import torch
from common import images_in
from PIL import Image

paths = images_in(sys.argv[2])
model = timm.create_model(sys.argv[1], pretrained=True).eval().to(memory_format=torch.channels_last)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def load(batch):
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in batch])


classes = []
with torch.inference_mode():
    for batch in torch.utils.data.DataLoader(paths, 8, num_workers=1, collate_fn=load):
        classes += model(batch.contiguous(memory_format=torch.channels_last)).argmax(1).tolist()
for path, index in zip(paths, classes):
    print(f"{path}\t{index}")
