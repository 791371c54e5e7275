"""Reading safetensors files as float32."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # Importing it also lets safetensors hand bfloat16 to NumPy.
import numpy as np
from safetensors import SafetensorError, deserialize, safe_open

from infer_cli.errors import ModelError
from infer_cli.support.arrays import Array

# safetensors looks for these types in NumPy itself, which has none of them.
_FLOAT8 = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}
_PLAIN = {"BOOL", "BF16", "F16", "F32", "F64", *(f"{s}{n}" for s in "IU" for n in (8, 16, 32, 64))}


def read_weights(path: Path) -> Iterator[tuple[str, Array]]:
    """Yield the name and the values of each tensor."""
    try:
        with safe_open(path, "np") as file:
            types = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            if unknown := sorted(set(types.values()) - _PLAIN - set(_FLOAT8)):
                message = f"{path} has weights of the type {unknown[0]}, which cannot be read"
                raise ModelError(message, hint="save the model again in float32 or float16")
            for name in (name for name in types if types[name] in _PLAIN):
                yield name, file.get_tensor(name).astype(np.float32, copy=False)
        if set(types.values()) - _PLAIN:
            yield from _read_float8(path)
    except (SafetensorError, OSError, TypeError) as error:
        hint = "delete it and download it again; in a git clone, run git lfs pull"
        raise ModelError(f"cannot read {path}: {error}", hint=hint) from error


def _read_float8(path: Path) -> Iterator[tuple[str, Array]]:
    for name, tensor in deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        if dtype := _FLOAT8.get(tensor["dtype"]):
            values = np.frombuffer(tensor["data"], dtype)
            yield name, values.reshape(tensor["shape"]).astype(np.float32)
