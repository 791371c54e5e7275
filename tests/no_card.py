"""The cuda device without a card: PyTorch's CPU, Pillow for nvJPEG, and resize.cu built as C++."""

import contextlib
import ctypes
import functools
import io
import subprocess
import tempfile

import numpy as np
import torch
from PIL import Image

from infer_cli.devices.cuda import resizing
from infer_cli.devices.cuda.program import Compiler
from infer_cli.driver import Description, Device

BEFORE = """
#include <cmath>
#define __device__
#define __global__
struct { int x, y; } blockIdx, blockDim = {1}, threadIdx;
"""
AFTER = """
extern "C" void launch(int n, Picture* p, VALUE* values, VALUE* out, int w, int h, int bgr) {
    for (blockIdx.y = 0; blockIdx.y < n; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < w * h + 3; blockIdx.x++)
            resize(p, values, out, w, h, bgr);
}
"""


@functools.cache
def built(source):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/k.so"]
        subprocess.run(command, input=BEFORE + source + AFTER, text=True, check=True)
        return ctypes.PyDLL(f"{folder}/k.so")  # Its indices are globals, so it keeps the GIL.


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


class Tools:
    def __init__(self, plan, dtype, device):
        self.plan = plan

    def pin(self, memory):
        return lambda: None


class Lane:
    def __init__(self, device, tools):
        self._tools = tools

    current = contextlib.nullcontext

    def wait(self):
        pass

    def fill(self, batch, jpegs, lap):
        refused = [jpeg.slot for jpeg in jpegs if b"nvJPEG refuses this" in bytes(jpeg.data)]
        if not (jpegs := [jpeg for jpeg in jpegs if jpeg.slot not in refused]):
            return refused
        plan, (rows, starts, size) = self._tools.plan, resizing.layout([j.geometry for j in jpegs])
        pixels = np.full(size, 99, np.uint8)
        for jpeg, start, (length, pitch, *_) in zip(jpegs, starts, rows):
            rgb = as_nvjpeg(jpeg.data, jpeg.header.sampling).reshape(jpeg.header.height, -1)
            pixels[start : start + length].reshape(-1, pitch)[:, : rgb.shape[1]] = rgb
        tables = [
            (h := j.header).profile and resizing.color_table(h.profile, h.grey) for j in jpegs
        ]
        colors = [0 if table is None else table.ctypes.data for table in tables]
        listed = resizing.pictures(
            rows, starts + pixels.ctypes.data, colors, [j.slot for j in jpegs]
        )
        values = torch.tensor(plan.values).to(batch.dtype)
        where = map(ctypes.c_void_p, (listed.ctypes.data, values.data_ptr(), batch.data_ptr()))
        kernel = built(plan.source(batch.dtype.itemsize))
        kernel.launch(len(jpegs), *where, *plan.size[::-1], int(plan.swapped))
        return refused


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
