"""FOLDER PATH: timm as its inference script runs on a GPU.

That is a loader process for each core, bytes sent to the card and normalised there, channels last,
and float16 autocast. Each batch is printed once the next is queued, so the card never waits.
"""

import os
import sys

import timm
import torch
from common import images_in
from PIL import Image

torch.backends.cudnn.benchmark = True
paths = images_in(sys.argv[2])
model = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
model = model.to("cuda", memory_format=torch.channels_last)
config = timm.data.resolve_model_data_config(model)
transform = timm.data.create_transform(**config, use_prefetcher=True)
mean, std = (torch.tensor(config[k], device="cuda").view(3, 1, 1) * 255 for k in ("mean", "std"))


def load(batch):
    return torch.stack([torch.as_tensor(transform(Image.open(p).convert("RGB"))) for p in batch])


def show(classes):
    print(
        *(f"{path}\t{index}" for index, path in zip(classes.tolist(), names)), sep="\n", flush=True
    )


loader = torch.utils.data.DataLoader(
    paths, 256, num_workers=os.cpu_count(), collate_fn=load, pin_memory=True
)
names, waiting = iter(paths), []
with torch.inference_mode(), torch.autocast("cuda", torch.float16):
    for batch in loader:
        batch = (batch.cuda(non_blocking=True) - mean) / std
        waiting.append(model(batch.contiguous(memory_format=torch.channels_last)).argmax(1))
        if waiting[1:]:
            show(waiting.pop(0))
show(waiting.pop())
