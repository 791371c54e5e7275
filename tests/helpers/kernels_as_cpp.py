"""The CUDA kernels built as C++, and a queue that runs them at once in the host's memory."""

import ctypes
import functools
import subprocess
import tempfile

import numpy as np

from infer_cli.runners.cuda.jpeg import decoder

# Blocks of one thread, one after another.
AS_CPP = """
#include <algorithm>
#include <bit>
#include <cmath>
using std::max, std::min;
#define __device__
#define __global__
#define __shared__ static
#define __syncthreads()
#define __syncthreads_or(x) (x)
#define __funnelshift_l(low, high, n) (((unsigned long)(high) << 32 | (low)) << ((n) & 31) >> 32)
#define atomicMin(place, x) (*(place) = min(*(place), x))
#define atomicOr(place, x) (*(place) |= (x))
#define __shfl_xor_sync(mask, x, step) 0
#define __int_as_float std::bit_cast<float>
#define widened(half) (float)std::bit_cast<_Float16>(half)
#define narrowed(value) std::bit_cast<unsigned short>((_Float16)(value))
struct Index { int x, y; } gridDim, blockIdx, blockDim = {1}, threadIdx;
extern "C" void launch(int x, int y, void (*kernel)(...), long* a) {
    gridDim = {x, y};
    for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < x; blockIdx.x++)
            kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
}
"""


@functools.cache
def built(source, flags=("-O1",)):
    with tempfile.TemporaryDirectory() as folder:
        options = ["-std=c++20", "-march=native", "-fno-strict-aliasing", "-shared", "-fPIC"]
        command = ["g++", *options, *flags, "-o", f"{folder}/k.so", "-x", "c++", "-"]
        subprocess.run(command, input=AS_CPP + source, text=True, check=True)
        return ctypes.PyDLL(f"{folder}/k.so")  # Its indices are globals, so it keeps the GIL.


def launch(library, kernel, grid, threads, *arguments):
    library.launch(*grid, library[kernel], (ctypes.c_long * 12)(*arguments))


def zero(address, size):
    ctypes.memset(address, 0, size)


def host_queue(library):
    """Each buffer is an allocation of its own, of the exact size, and is full of rubbish."""
    buffers = []

    def allocate(sizes):
        buffers[:] = [np.full(size, 0xA7, np.uint8) for size in sizes]
        return [buffer.ctypes.data for buffer in buffers]

    copy = ctypes.memmove
    return decoder.Queue(allocate, zero, copy, copy, functools.partial(launch, library))
