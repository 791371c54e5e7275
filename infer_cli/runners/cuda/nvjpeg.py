"""nvJPEG's batched decoder, called directly: a batch is one call, made without Python's lock."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_void_p
from functools import cache

import numpy as np

from infer_cli.devices import nvidia
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array

CUDA, HARDWARE = 2, 3
"""nvJPEG's backends: Huffman decoding in kernels, and the JPEG engines of the larger cards."""

_INTERLEAVED_RGB = 5
# Any other output format, or the flag that smooths chroma, cuts the engines' rate to a quarter.
_FLAGS = 0
_ALLOCATOR_FAILURE = 5


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(nvidia.nvjpeg_library())


class Decoder:
    """A decoder on the current card. Only one thread may use it at a time."""

    def __init__(self, backend: int) -> None:
        library, self._handle, self._state = _library(), c_void_p(), c_void_p()
        status = library.nvjpegCreateEx(backend, None, None, _FLAGS, ctypes.byref(self._handle))
        if not status:
            weakref.finalize(self, _destroy, self._handle, self._state).atexit = False
            status = library.nvjpegJpegStateCreate(self._handle, ctypes.byref(self._state))
        if status:
            kind = "out_of_memory" if status == _ALLOCATOR_FAILURE else "unavailable"
            raise DeviceError(f"nvJPEG cannot start: status {status}", kind)
        self.backend, self._count = backend, 0

    def decode(self, files: Array, addresses: Array, pitches: Array, stream: int) -> bool:
        """Queue files, given as `spans`, for decoding to RGB. Return False if one is refused."""
        library, count = _library(), len(files)
        images = np.zeros((count, 8), np.uint64)  # Four planes' addresses, and their pitches.
        images[:, 0], images[:, 4] = addresses, pitches
        sources, lengths = files.T.copy()
        handles, status = (self._handle, self._state), 0
        if count != self._count:
            status = library.nvjpegDecodeBatchedInitialize(*handles, count, 1, _INTERLEAVED_RGB)
        where = (c_void_p(array.ctypes.data) for array in (sources, lengths, images))
        status = status or library.nvjpegDecodeBatched(*handles, *where, c_void_p(stream))
        self._count = 0 if status else count
        if status == _ALLOCATOR_FAILURE:
            raise DeviceError("the GPU is out of memory", "out_of_memory")
        return not status


def spans(files: Sequence[bytes | memoryview]) -> Array:
    """Return a row for each file: its address in memory, and its length."""
    return np.array([(_address(data), len(data)) for data in files], np.int64)


def _address(data: bytes | memoryview) -> int | None:
    if isinstance(data, bytes):
        return c_void_p.from_buffer(c_char_p(data)).value
    return ctypes.addressof(ctypes.c_char.from_buffer(data))


def _destroy(handle: c_void_p, state: c_void_p) -> None:
    if state:
        _library().nvjpegJpegStateDestroy(state)
    _library().nvjpegDestroy(handle)
