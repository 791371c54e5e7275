"""Arrays on the wire: their types and shapes in the message, and their bytes in shared memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from infer_cli.devices.service.wire import Block


def pack(value: Any, blocks: list[Block]) -> Any:
    """Describe an array, string tensor, sequence or map as JSON. Array data goes into `blocks`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"text": value.ravel().tolist(), "shape": value.shape}
        blocks.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {"dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, dict):
        return {"map": [[key, pack(item, blocks)] for key, item in value.items()]}
    return [pack(item, blocks) for item in value] if isinstance(value, list) else value


def unpack(packed: Any, blocks: Iterator[bytearray]) -> Any:
    """Rebuild a value from what `pack` made of it."""
    if isinstance(packed, list):
        return [unpack(item, blocks) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if "map" in packed:
        return {key: unpack(item, blocks) for key, item in packed["map"]}
    if "text" in packed:
        return np.array(packed["text"], object).reshape(packed["shape"])
    if packed["dtype"] not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16 and the float8 types.
    return np.frombuffer(next(blocks), packed["dtype"]).reshape(packed["shape"])
