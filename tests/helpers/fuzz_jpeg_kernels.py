"""COUNT SEED [card]: decode damaged JPEGs one at a time, each with buffers of the exact size.

By default the kernels are built as C++ with sanitizers, which needs libasan in LD_PRELOAD. With
`card` they run on an NVIDIA card, for compute-sanitizer. docs/cuda.md has both commands.
"""

import sys
from collections import Counter
from functools import partial

import kernels_as_cpp
import numpy as np
from jpeg_codings import fuzzed

from infer_cli.formats.graph import TensorInfo
from infer_cli.preprocess import CenterCrop, Decode, Resize
from infer_cli.preprocess.recipe import Recipe
from infer_cli.runners.cuda.jpeg import decoder
from infer_cli.runners.cuda.jpeg.geometry import ResizePlan
from infer_cli.sources.jpeg_header import read_header
from infer_cli.spec.image_input import ImageInput
from infer_cli.spec.preprocessor import Preprocessor

SANITIZERS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def plan_for(*steps):
    tensor = TensorInfo("x", np.dtype(np.uint8), (None, 9, 11, 3))
    image = ImageInput(tensor, None, 3, 9, 11, channels_last=True)
    return ResizePlan.of(Preprocessor(image, Recipe(Decode(), steps, "the fuzzer")))


def queue_as_cpp(source):
    return kernels_as_cpp.host_queue(kernels_as_cpp.built(source, SANITIZERS))


def queue_on_card(source):
    import torch
    from cuda.bindings import driver

    from infer_cli.devices.cuda import card

    card.make_current(device := torch.device("cuda", 0))
    stream, buffers = card.Stream(device), []

    def allocate(sizes):
        for address in buffers:
            driver.cuMemFree(address)
        buffers[:] = [int(driver.cuMemAlloc(size)[1]) for size in sizes]
        return buffers[:]

    launch = partial(card.Module(source, device).launch, stream.handle)
    return decoder.Queue(allocate, stream.zero, stream.upload, stream.download, launch)


count, seed, *on_card = sys.argv[1:]
new_queue = queue_on_card if on_card else queue_as_cpp
resizes = [Resize(size, "pillow-lanczos") for size in ((9, 11), 12, 40, 300)]
plans = [plan_for(resize, CenterCrop((9, 11))) for resize in resizes]  # They share their kernels.
source = decoder.source_code(plans[0], 1)
queue, lasting = new_queue(source), new_queue(source)
values_and_batch, outcomes = lasting.allocate([3 * 256, 9 * 11 * 3]), Counter()
for number, data in enumerate(fuzzed(int(count), int(seed))):
    plan, file = plans[number % len(plans)], np.frombuffer(data, np.uint8)
    if layout := (header := read_header(data)) and plan.layout(header):
        jpeg = decoder.Jpeg(file.ctypes.data, file.size, 0, 0, layout)
        refused = decoder.decode(queue, plan, [jpeg], *values_and_batch, on_stage=len)
        outcomes["turned down" if refused else "decoded"] += 1
print(dict(outcomes))
