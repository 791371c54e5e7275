"""IMAGES: the measurements behind the cuda device's choice of libraries.

It needs torchvision and CuPy beside the cuda extra, and tries nvImageCodec if that is there.
"""

import importlib.util
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from measuring import alternate, show

from infer_cli.runners.cuda import card, nvjpeg
from infer_cli.sources.jpeg_header import read_header

STARTS = {
    "torch": "import torch; torch.ones(1, device='cuda').item()",
    "torch, torchvision": "import torch, torchvision; torch.ones(1, device='cuda').item()",
    "cupy": "import cupy; cupy.ones(1).get()",
}
if HAS_CODEC := bool(importlib.util.find_spec("nvidia.nvimgcodec")):
    STARTS["cupy, nvImageCodec"] = (
        f"{STARTS['cupy']}; from nvidia import nvimgcodec; nvimgcodec.Decoder()"
    )
CARD = torch.device("cuda", 0)

photos = [path.read_bytes() for path in sorted(Path(sys.argv[1]).iterdir())]
files = ([data for data in photos if read_header(data)] * 256)[:256]


def direct(backend):
    card.make_current(CARD)
    decoder, stream = nvjpeg.Decoder(backend), torch.cuda.Stream()
    pitches = np.array([3 * read_header(data).width for data in files])
    sizes = pitches * [read_header(data).height for data in files]
    pixels = torch.empty(sizes.sum(), dtype=torch.uint8, device=CARD)

    def call():
        addresses = pixels.data_ptr() + sizes.cumsum() - sizes
        assert decoder.decode(nvjpeg.spans(files), addresses, pitches, stream.cuda_stream)
        stream.synchronize()

    return call


def with_torchvision():
    from torchvision.io import ImageReadMode, decode_jpeg

    tensors = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
    return lambda: (decode_jpeg(tensors, ImageReadMode.RGB, CARD), torch.cuda.synchronize())


def with_nvimagecodec():
    from nvidia import nvimgcodec

    decoder = nvimgcodec.Decoder()
    return lambda: (decoder.decode(files), torch.cuda.synchronize())


def rate(make):
    """One thread's, for 1.5 s."""
    (call := make())()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 1.5:
        call()
        count += len(files)
    return count / elapsed


def hardware():
    return direct(nvjpeg.HARDWARE)


def cuda():
    return direct(nvjpeg.CUDA)


print("Starting, to a first result on the card")
show(alternate({name: [sys.executable, "-c", code] for name, code in STARTS.items()}, 2))
print("Decoding alone, images a second")
ways = {"torchvision": [with_torchvision]}
if HAS_CODEC:
    ways |= {f"nvImageCodec, {n} thread(s)": [with_nvimagecodec] * n for n in (1, 4)}
ways |= {f"nvJPEG's hardware, {n} thread(s)": [hardware] * n for n in (1, 2, 4)}
ways |= {f"nvJPEG's CUDA, {n} thread(s)": [cuda] * n for n in (1, 4)}
ways["both, 2 and 4 threads"] = [hardware] * 2 + [cuda] * 4
for name, makers in ways.items():
    with ThreadPoolExecutor(len(makers)) as pool:
        print(f"  {name:<34}{sum(pool.map(rate, makers)):8,.0f}", flush=True)
