"""The type of a NumPy array of any dtype, and small helpers for arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def unit_length(rows: Array) -> Array:
    """A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("...i,...i->...", rows, rows))[..., None]
    return np.asarray(rows / np.maximum(lengths, 1e-12))


def stacked(arrays: Sequence[Array]) -> Array:
    """As `np.stack`, but without a copy if the arrays already lie end to end in one buffer."""
    first, buffer = arrays[0], arrays[0].base
    if not (isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous):
        return np.stack(arrays)
    start = address_of(first)
    for number, array in enumerate(arrays):
        is_alike = (array.shape, array.dtype) == (first.shape, first.dtype)
        is_next = array.base is buffer and address_of(array) == start + number * first.nbytes
        if not (is_alike and is_next and array.flags.c_contiguous):
            return np.stack(arrays)
    return np.ndarray((len(arrays), *first.shape), first.dtype, buffer, start - address_of(buffer))


def address_of(data: Array | bytes | memoryview) -> int:
    """Return where the first byte is in memory."""
    array = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
    return int(array.__array_interface__["data"][0])
