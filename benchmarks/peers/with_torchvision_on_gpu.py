"""FOLDER PATH: what a practised user gets from PyTorch, with everything on the card.

Loader processes read the files. A thread decodes each batch with torchvision's `decode_jpeg`, which
is nvJPEG. Pictures of one size are resized together, and the model is a CUDA graph in float16 with
its batch norms folded in.
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import timm
import torch
from common import images_in
from torch.fx.experimental.optimization import fuse
from torchvision.io import ImageReadMode, decode_jpeg

BATCH = 256
torch.set_grad_enabled(False)
paths = images_in(sys.argv[2])


def read(batch):
    contents = [path.read_bytes() for path in batch]
    return torch.frombuffer(bytearray().join(contents), dtype=torch.uint8), [*map(len, contents)]


files = iter(torch.utils.data.DataLoader(paths, BATCH, num_workers=4, collate_fn=read))
model = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
config = timm.data.resolve_model_data_config(model)
model = fuse(model, inplace=True).to("cuda", torch.half, memory_format=torch.channels_last)
mean, std = (torch.tensor(config[k], device="cuda").view(3, 1, 1) * 255 for k in ("mean", "std"))
pixels = torch.zeros(BATCH, 3, 224, 224, device="cuda")


def classes_of_pixels():
    x = (pixels.clamp(0, 255) - mean) / std
    return model(x.to(torch.half, memory_format=torch.channels_last)).argmax(1)


classes_of_pixels()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    classes = classes_of_pixels()


def decode():
    if batch := next(files, None):
        data, lengths = batch
        return decode_jpeg(list(data.split(lengths)), ImageReadMode.RGB, "cuda")
    return None


def resize(pictures):
    """Fill `pixels`, and return the place of each picture in it."""
    by_size, order = defaultdict(list), []
    for number, picture in enumerate(pictures):
        by_size[picture.shape[1:]].append(number)
    for (height, width), numbers in by_size.items():
        side = round(min(height, width) * config["crop_pct"])
        top, left = (height - side) // 2, (width - side) // 2
        alike = [pictures[number] for number in numbers]
        stack = torch.stack(alike) if alike[1:] else alike[0][None]
        crops = stack[:, :, top : top + side, left : left + side].float()
        resized = torch.nn.functional.interpolate(crops, 224, mode="bicubic", antialias=True)
        pixels[len(order) : len(order) + len(numbers)] = resized
        order += numbers
    return order


def show(order, found):
    lines = zip((index for _, index in sorted(zip(order, found.tolist()))), names)
    print(*(f"{path}\t{index}" for index, path in lines), sep="\n", flush=True)


names, waiting = iter(paths), None
with ThreadPoolExecutor(1) as decoder:
    coming = decoder.submit(decode)
    while pictures := coming.result():
        coming = decoder.submit(decode)
        if waiting:
            show(*waiting)
        order = resize(pictures)
        graph.replay()
        waiting = order, classes.clone()
show(*waiting)
