"""Detecting the cuda extra and NVIDIA cards. `auto` does so on every run, so it avoids torch."""

import os
import sys
from functools import cache

_NVJPEG_FOLDERS = ("nvidia/*/lib", "torchvision.libs")


def _find_on_path(pattern: str) -> str | None:
    """Return the path that matches `pattern` in the first folder of `sys.path` that has one."""
    import glob

    matches = (glob.glob(os.path.join(glob.escape(folder or "."), pattern)) for folder in sys.path)
    return next((max(paths) for paths in matches if paths), None)


@cache
def nvjpeg_library() -> str | None:
    paths = (_find_on_path(f"{folder}/libnvjpeg*.so.*") for folder in _NVJPEG_FOLDERS)
    return next(filter(None, paths), None)


def missing_package() -> str | None:
    """Name the first part of the cuda extra that is not installed, if any."""
    if not _find_on_path("torch/lib/libtorch_cuda.so"):
        return "PyTorch with CUDA"
    if not _find_on_path("cuda/bindings"):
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
    """Count the cards, or return 0 if the driver or the cuda extra is missing."""
    # The driver's device file is the quickest way to rule a machine out. WSL has another.
    has_driver = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    return card_count() if has_driver and not missing_package() else 0
