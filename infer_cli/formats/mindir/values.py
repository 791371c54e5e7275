"""MindIR's tensors and attribute values, as NumPy arrays and plain Python."""

import math
import re
from collections.abc import Iterator
from enum import Enum
from itertools import takewhile
from typing import Any

import ml_dtypes
import numpy as np

from infer_cli.support.arrays import Array

DEEPEST_NESTING = 32  # Of tuples in a value, and of calls and branches in a graph.

_DATA_TYPES: dict[int, str | type] = {
    **{1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8", 9: "?", 10: "<f2"},
    **{11: "<f8", 12: "<u4", 13: "<u8", 14: "<c8", 15: "<c16", 16: ml_dtypes.bfloat16, 17: "<f8"},
}
_BOOL, _TUPLE, _LIST, _MONADS, _NONE = 9, 20, 21, (23, 24), 25


class DamagedFile(Exception):
    """The file contradicts itself."""


class Marker(Enum):
    """Stands in for a value that is not data."""

    STATE = "a state that orders side effects, and carries no data"
    UNKNOWN = "a value of a kind that inference has no use for"


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def data_type(code: int) -> np.dtype[Any]:
    if code not in _DATA_TYPES:
        raise DamagedFile(f"a tensor has the unsupported data type {code}")
    return np.dtype(_DATA_TYPES[code])


def _tensor_error(tensor: Any, complaint: str) -> DamagedFile:
    return DamagedFile(f"the tensor {text(tensor.name)} {complaint}")


def byte_count(tensor: Any) -> int:
    if any(size < 0 for size in tensor.dims) or len(tensor.dims) > DEEPEST_NESTING:
        raise _tensor_error(tensor, f"has the shape {list(tensor.dims)}")
    return math.prod(list[int](tensor.dims)) * data_type(tensor.data_type).itemsize


def array(tensor: Any, data: bytes | memoryview) -> Array:
    """Return a view of `data` with the tensor's type and shape. Nothing is allocated."""
    if tensor.compression_type:
        raise _tensor_error(tensor, "is compressed, as only MindSpore Lite does")
    dims, size = list(tensor.dims), byte_count(tensor)
    if size != len(data):
        raise _tensor_error(tensor, f"of shape {dims} needs {size:,} bytes, but has {len(data):,}")
    try:
        return np.frombuffer(data, data_type(tensor.data_type)).reshape(dims)
    except ValueError as error:  # Empty, yet with other sizes too large to multiply.
        raise _tensor_error(tensor, f"has the shape {dims}") from error


def attribute(message: Any, depth: int = 0) -> Any:
    """Decode an attribute of either layout. Lists become tuples, and a type becomes a dtype."""
    form = text(message.ref_attr_name)
    if depth > DEEPEST_NESTING:
        raise DamagedFile(f"a value is nested more than {DEEPEST_NESTING} deep")
    if message.type in _MONADS or form.startswith("Monad:"):
        return Marker.STATE
    if message.type == _NONE or form == "none":
        return None
    if message.values or message.type in (_TUPLE, _LIST):
        return tuple(attribute(item, depth + 1) for item in message.values)
    items = _items(message)
    if re.match(r"scalar:(Tuple|List)\[", form):
        tokens = iter(re.findall(r"\[|\]|value\d+", form))
        is_complete = form.count("value") == len(items)
        return _nested(tokens, iter(items), depth)[0] if is_complete else Marker.UNKNOWN
    return items[0] if len(items) == 1 else Marker.UNKNOWN


def _items(message: Any) -> list[Any]:
    """Return the numbers, strings or tensors that an attribute holds."""
    integers = [message.i] if message.HasField("i") else message.ints
    kinds: list[list[Any]] = [
        [bool(number) if message.type == _BOOL else number for number in integers],
        [message.f] if message.HasField("f") else list(message.floats),
        [message.d] if message.HasField("d") else list(message.doubles),
        [text(data) for data in ([message.s] if message.HasField("s") else message.strings)],
        [_tensor(t) for t in ([message.t] if message.HasField("t") else message.tensors)],
    ]
    filled = [kind for kind in kinds if kind]
    # The inline layout stores each kind apart, so the order of a mixed tuple is lost.
    return filled[0] if len(filled) == 1 else []


def _tensor(tensor: Any) -> Any:
    if tensor.HasField("raw_data") or tensor.dims:
        return array(tensor, tensor.raw_data)
    return data_type(tensor.data_type) if tensor.data_type in _DATA_TYPES else Marker.UNKNOWN


def _nested(tokens: Iterator[str], items: Iterator[Any], depth: int) -> tuple[Any, ...]:
    """Rebuild tuples from a form such as `Tuple[Tuple[value1,value2,],value3,]`."""
    if depth > DEEPEST_NESTING:
        raise DamagedFile(f"a value is nested more than {DEEPEST_NESTING} deep")
    inside = takewhile(lambda token: token != "]", tokens)
    return tuple([_nested(tokens, items, depth + 1) if t == "[" else next(items) for t in inside])
