"""Loading NVIDIA's libraries on other threads, while this one reads the graph.

Each library and each of PyTorch's kernels is loaded when it is first used, which takes up to half a
second and needs no GIL. So a small call of each kind is made early. Its result is not needed, and
any error in it comes again in the real call.
"""

from collections.abc import Callable
from concurrent import futures
from functools import cache

import torch
import torch.nn.functional as F

_THREADS = futures.ThreadPoolExecutor(3, "infer-cli-warm")
_UNDER_WAY: set[futures.Future[object]] = set()


def start(call: Callable[[], object]) -> None:
    _UNDER_WAY.add(future := _THREADS.submit(call))
    future.add_done_callback(_UNDER_WAY.discard)


def wait() -> None:
    """Let the calls finish. Loading a library might spoil the capture of a CUDA graph."""
    futures.wait(_UNDER_WAY.copy())


@cache
def start_libraries(device: torch.device) -> None:
    start(lambda: _convolve(device))
    start(lambda: _multiply(device))


def _convolve(device: torch.device) -> None:
    images, kernel = (
        torch.empty(shape, dtype=torch.float16, device=device, memory_format=torch.channels_last)
        for shape in ((8, 64, 16, 16), (64, 64, 3, 3))
    )
    torch.cudnn_convolution_relu(images, kernel, kernel.new_empty(64), [1, 1], [1, 1], [1, 1], 1)


def _multiply(device: torch.device) -> None:
    for dtype in (torch.float16, torch.float32):
        rows = torch.empty(256, 1024, dtype=dtype, device=device)
        F.linear(rows, rows.new_empty(1000, 1024), rows.new_empty(1000))
