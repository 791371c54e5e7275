"""Detecting the cuda extra and NVIDIA cards. `auto` does so on every run, so it avoids torch."""

import os
import sys
from functools import cache

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # The second is WSL's.


def _is_on_path(name: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for folder in sys.path)


def missing_package() -> str | None:
    """Name the first part of the cuda extra that is not installed, if any."""
    if not _is_on_path("torch/lib/libtorch_cuda.so"):
        return "PyTorch with CUDA"
    return None if _is_on_path("cuda/bindings") else "cuda-bindings"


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


def start_context(number: int) -> None:
    """Have the driver set a card up on another thread, while this one imports PyTorch."""
    import ctypes
    import threading

    def start() -> None:
        driver, card, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        if not driver.cuDeviceGet(ctypes.byref(card), number):  # PyTorch reports any failure.
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)

    threading.Thread(target=start, daemon=True).start()


def may_have_card() -> bool:
    """Whether the driver and the cuda extra are there. Unlike counting cards, this is instant."""
    return any(map(os.path.exists, _DRIVER_FILES)) and not missing_package()


def usable_cards() -> int:
    """Count the cards, or return 0 if the driver or the cuda extra is missing."""
    return card_count() if may_have_card() else 0
