"""Keeping large weights away from the protobuf parser, which would copy each of them twice.

Only the framing of the messages on the way to `raw_data` is read here.
"""

from google.protobuf.message import DecodeError

from infer_cli.formats.mindir.schema import TensorProto

TO_WEIGHTS = (7, 3, 9)  # The field numbers of Model.graph, Graph.parameter and Tensor.raw_data.

_SMALLEST_DETACHED = 4096
_VARINT, _LENGTH_DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


def detach_weights(data: memoryview, start: int, end: int, route: tuple[int, ...]) -> bytes:
    """Return the message in data[start:end], with a `span` in place of each large `raw_data`."""
    parts: list[bytes | memoryview] = []
    at = copied = start
    while at < end:
        field = at
        tag, at = _read_varint(data, at, end)
        body = at
        if tag & 7 == _VARINT:
            _, at = _read_varint(data, at, end)
        elif tag & 7 == _LENGTH_DELIMITED:
            length, body = _read_varint(data, at, end)
            at = body + length
        else:
            at += _FIXED_WIDTHS.get(tag & 7, end)
        if at > end:
            raise DecodeError
        if tag == route[0] << 3 | _LENGTH_DELIMITED and at - body >= _SMALLEST_DETACHED:
            parts.append(data[copied:field])
            if route[1:]:
                inner = detach_weights(data, body, at, route[1:])
                parts += [_encode_varint(tag), _encode_varint(len(inner)), inner]
            else:
                parts.append(TensorProto(span=[body, at]).SerializeToString())
            copied = at
    return b"".join([*parts, data[copied:end]])


def _read_varint(data: memoryview, at: int, end: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : min(at + 10, end)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
