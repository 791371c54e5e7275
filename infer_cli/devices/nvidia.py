"""Whether the extra and a card are there. `auto` asks on every run, so this imports neither."""

import os
import sys
from functools import cache

_PLACES = ("nvidia/*/lib", "torchvision.libs")


def _in_packages(pattern: str) -> str | None:
    import glob

    found = (glob.glob(os.path.join(glob.escape(folder or "."), pattern)) for folder in sys.path)
    return next((max(paths) for paths in found if paths), None)


@cache
def nvjpeg_library() -> str | None:
    paths = (_in_packages(f"{place}/libnvjpeg*.so.*") for place in _PLACES)
    return next(filter(None, paths), None)


def missing() -> str | None:
    """The first part of the extra that is not installed."""
    if not _in_packages("torch/lib/libtorch_cuda.so"):
        return "PyTorch with CUDA"
    if not _in_packages("cuda/bindings"):
        return "cuda-bindings"
    return None if nvjpeg_library() else "nvJPEG"


@cache
def card_count() -> int:
    import ctypes

    # The driver reads this as it starts. With its usual 8 queues, decoding waits behind the model.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def usable_cards() -> int:
    # The driver's device file is the quickest way to rule a machine out. WSL has another.
    has_driver = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    return card_count() if has_driver and not missing() else 0
