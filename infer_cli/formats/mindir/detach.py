"""Keeping large weights away from the protobuf parser, which would copy each of them twice.

Only the framing of the messages on the way to `raw_data` is read here.
"""

from google.protobuf.message import DecodeError

from infer_cli.formats.mindir.schema import TensorProto

TO_WEIGHTS = (7, 3, 9)
"""The field numbers of Model.graph, Graph.parameter and Tensor.raw_data."""

_WORTHWHILE = 4096
_VARINT, _LENGTH_FIRST, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


def detached(data: memoryview, start: int, end: int, route: tuple[int, ...]) -> bytes:
    """The message in data[start:end], with `span` in place of each large `raw_data`."""
    parts: list[bytes | memoryview] = []
    at = copied = start
    while at < end:
        field = at
        tag, at = _varint(data, at, end)
        body = at
        if tag & 7 == _VARINT:
            _, at = _varint(data, at, end)
        elif tag & 7 == _LENGTH_FIRST:
            length, body = _varint(data, at, end)
            at = body + length
        else:
            at += _FIXED_WIDTHS.get(tag & 7, end)
        if at > end:
            raise DecodeError
        if tag == route[0] << 3 | _LENGTH_FIRST and at - body >= _WORTHWHILE:
            parts.append(data[copied:field])
            if route[1:]:
                inner = detached(data, body, at, route[1:])
                parts += [_encoded(tag), _encoded(len(inner)), inner]
            else:
                parts.append(TensorProto(span=[body, at]).SerializeToString())
            copied = at
    return b"".join([*parts, data[copied:end]])


def _varint(data: memoryview, at: int, end: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : min(at + 10, end)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
