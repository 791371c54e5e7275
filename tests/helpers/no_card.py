"""The cuda device without a card: PyTorch's CPU, Pillow for nvJPEG, and kernels built as C++."""

import contextlib
import ctypes
import functools
import io
import subprocess
import tempfile

import numpy as np
import torch
from PIL import Image

from infer_cli.devices import nvidia, registry
from infer_cli.devices.cuda.program import Compiler
from infer_cli.driver import Description, Device
from infer_cli.runners.cuda import card, nvjpeg
from infer_cli.sources.jpeg_header import read_header

# Blocks of one thread, one after another.
AS_CPP = """
#include <cmath>
#define __device__
#define __global__
#define __shared__ static
#define __syncthreads()
#define __syncthreads_or(x) (x)
#define atomicMin(place, x) (*(place) = *(place) < (x) ? *(place) : (x))
struct Index { int x, y; } blockIdx, blockDim = {1}, threadIdx;
extern "C" void launch(int x, int y, void (*kernel)(long, long, long, long, long, long), long* a) {
    for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < x; blockIdx.x++)
            kernel(a[0], a[1], a[2], a[3], a[4], a[5]);
}
"""


def install(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "cuda", "no_card:NoCard")
    monkeypatch.setattr(nvidia, "usable_cards", lambda: 1)
    monkeypatch.setattr(card, "make_current", lambda device: None)
    monkeypatch.setattr(card, "pin", lambda memory: lambda: None)
    monkeypatch.setattr(card, "Stream", Stream)
    monkeypatch.setattr(card, "Kernel", Kernel)
    monkeypatch.setattr(nvjpeg, "Decoder", Decoder)
    monkeypatch.setattr("infer_cli.runners.cuda.runner._USUAL_BATCH", 8)


@functools.cache
def built(source):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/k.so"]
        subprocess.run(command, input=AS_CPP + source, text=True, check=True)
        return ctypes.PyDLL(f"{folder}/k.so")  # Its indices are globals, so it keeps the GIL.


class Kernel:
    def __init__(self, source, name, device):
        self._library, self._name = built(source), name

    def launch(self, stream, grid, threads, *arguments):
        values = (ctypes.c_long * 6)(*(x if type(x) is int else x.data_ptr() for x in arguments))
        across = grid[0] * (threads if self._name == "resize" else 1)  # It has a thread a pixel.
        self._library.launch(across, grid[1], self._library[self._name], values)


class Stream:
    handle = 0
    current = contextlib.nullcontext
    upload = staticmethod(torch.from_numpy)
    copy = staticmethod(ctypes.memmove)

    def __init__(self, device):
        pass

    def wait(self):
        pass


class Decoder:
    """Like nvJPEG, it says nothing of missing data."""

    def __init__(self, backend):
        self.backend = backend

    def decode(self, files, addresses, pitches, stream):
        contents = [ctypes.string_at(address, length) for address, length in files.tolist()]
        if any(b"nvJPEG refuses this" in data for data in contents):
            return False
        for data, address, pitch in zip(contents, addresses.tolist(), pitches):
            try:
                rgb = as_nvjpeg(data, read_header(data).sampling)
            except OSError:
                return False
            rows = np.full((len(rgb), pitch), 99, np.uint8)
            rows[:, : rgb[0].size] = rgb.reshape(len(rgb), -1)
            ctypes.memmove(address, rows.ctypes.data, rows.size)
        return True


def as_nvjpeg(data, sampling):
    """RGB in which neighbours share their colour sample as it is, unblended."""
    picture = Image.open(io.BytesIO(data))
    if sampling != 0x22:
        return np.asarray(picture.convert("RGB"))
    small = Image.open(io.BytesIO(data))
    picture.draft("YCbCr", picture.size)
    small.draft("YCbCr", (picture.width // 2, picture.height // 2))  # Chroma's own scale.
    planes = np.asarray(small).repeat(2, 0).repeat(2, 1)[: picture.height, : picture.width].copy()
    planes[:, :, 0] = np.asarray(picture)[:, :, 0]
    colour = planes[:, :, 1:] - 128.0
    rgb = planes[:, :, :1] + colour @ [[0, -0.344136, 1.772], [1.402, -0.714136, 0]]
    return np.rint(rgb).clip(0, 255).astype(np.uint8)


class NoCard(Device):
    description = Description(
        name="cuda", vendor="tests", type="gpu", precisions=("fp16", "fp32"), dynamic_shapes=True
    )

    def __init__(self, info):
        super().__init__(info)
        self._compiler = Compiler(torch.device("cpu"))

    def refusals(self, graph, config):
        return self._compiler.refusals(graph)

    def prepare(self, graph, config, export_to=None):
        return self._compiler.prepare(graph, config)
