"""FOLDER: the images a second of timm's model alone, in float16 under torch.compile.

It compiles the model, prints a line, and times it only once it has read a line from stdin.
"""

import sys
import time

import timm
import torch

BATCH, CALLS = 256, 100
torch.set_grad_enabled(False)
model = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
model = torch.compile(model.to("cuda", torch.half), mode="reduce-overhead")
images = torch.randn(BATCH, 3, 224, 224, device="cuda", dtype=torch.half)


def rate(calls):
    start = time.perf_counter()
    for _ in range(calls):
        scores = model(images)
    scores.cpu()
    return BATCH * calls / (time.perf_counter() - start)


print(rate(5), flush=True)
for _ in sys.stdin:
    print(rate(CALLS), flush=True)
