"""The inputs and outputs of the `run` command, in NumPy's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_cli.errors import Error
from infer_cli.formats.graph import TensorInfo
from infer_cli.support import files
from infer_cli.support.arrays import Array


def read_inputs(path: Path, inputs: Sequence[TensorInfo]) -> list[Array]:
    """Read an .npz keyed by name or position, or an .npy for a model with one input."""
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"input_0": loaded} if isinstance(loaded, np.ndarray) else loaded
            return [_find_input(path, arrays, n, info) for n, info in enumerate(inputs)]
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except Error:
        raise
    except Exception as error:  # From zipfile, zlib or NumPy's header parser.
        message = f"{path} is not an .npz or .npy file of plain arrays, or it is damaged"
        raise Error(message, hint="write it with numpy.savez(name, input_0=array)") from error


def _find_input(path: Path, arrays: Mapping[str, Array], number: int, info: TensorInfo) -> Array:
    for key in (info.name, f"input_{number}", f"arr_{number}"):
        if key in list(arrays):  # An .npz would also claim to hold the key with ".npy" added.
            return arrays[key]
    message = f"{path} has no array for the input {info}; it holds {', '.join(arrays) or 'nothing'}"
    raise Error(message, hint=f"name it {info.name!r} or 'input_{number}'")


def write_outputs(path: Path, outputs: Sequence[Any]) -> None:
    arrays: dict[str, Any] = {f"output_{n}": _to_array(n, value) for n, value in enumerate(outputs)}
    with files.replacing(path) as file:
        np.savez(file, **arrays)


def _to_array(number: int, value: Any) -> Array:
    """Return an array that loads without pickle. A ZipMap's rows go in the order of their keys."""
    if isinstance(value, list):
        value = [[row[k] for k in sorted(row)] if isinstance(row, dict) else row for row in value]
    try:
        array = np.asarray(value)
    except ValueError:
        raise Error(f"output {number} is a sequence of unequal tensors, not one array") from None
    return array.astype(str) if array.dtype == object else array
