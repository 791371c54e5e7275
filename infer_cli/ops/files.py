"""Reading tensors from .npy files, and reading and writing signals as .npy or CSV."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from infer_cli.errors import Error
from infer_cli.support import files, notes, text
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_NUMBER = re.compile(r"""(?i)["'\s]*[+-]?([.,]?\d|nan\b|inf\b)""")
# A header whose first column is a time or an index. pandas leaves its index column without a name.
_TIME_NAME = re.compile(r"""(?i)"?"?[,;]|\W*(time|zeit|temps|second|index|sample|[tn](?![a-z]))""")


def read_npy(path: Path) -> Array:
    try:
        with open(path, "rb") as file:
            if file.read(6) != b"\x93NUMPY":
                raise ValueError("it does not start as one")
        array: Array = np.load(path, mmap_mode="r")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # NumPy's header parser raises many kinds of exception.
        raise Error(f"{path} is not a whole .npy file of numbers: {error}") from None
    if array.dtype == "V2":  # This is how NumPy saves bfloat16.
        import ml_dtypes

        array = array.view(ml_dtypes.bfloat16)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def read_signals(path: Path) -> Array:
    """Read a .npy or CSV file as complex64, with the samples along the last axis."""
    values = read_npy(path) if path.suffix.lower() == ".npy" else _read_csv(path)
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise Error(f"{path} holds {values.dtype}, and not numbers")
    if values.ndim == 2 and values.shape[1] == 1:  # A column, and not many signals of one sample.
        values = values[:, 0]
    with np.errstate(over="ignore"):
        signals = np.array(values, np.complex64, order="C")
    require_finite(signals, str(path))
    return signals


def require_finite(signals: Array, what: str) -> None:
    if not np.isfinite(signals).all():
        raise Error(f"{what} has values that are NaN, infinite or beyond float32")


def _read_csv(path: Path) -> Array:
    """Read one signal from columns of values, real and imaginary parts, or times and values."""
    with notes.collecting():  # The numbers read alike in any code page, so a guess needs no note.
        content = text.decode(text.read_file(path, "signal"), path, None)
    content = text.tidied(content).replace("\u2212", "-")
    header, lines = None, list[tuple[int, str]]()
    for number, line in enumerate(map(str.strip, content.splitlines()), 1):
        data = line.partition("#")[0].strip()
        if lines or _NUMBER.match(data):
            if data.strip(" \t;,"):
                lines.append((number, data))
        elif line and not line.startswith("sep="):  # NumPy writes its header as a comment.
            header = line.lstrip("# ")
    sep = _separator_pattern(header, [line for _, line in lines])
    rows: list[list[float]] = []
    for number, line in lines:
        cells = next(csv.reader([line])) if sep == "," else re.split(sep, line.rstrip(";"))
        try:
            rows.append([float(cell.strip(" \"'").replace(",", ".")) for cell in cells])
        except ValueError:
            raise Error(f"line {number} of {path} is not numbers: {line[:60]}") from None
        if len(rows[-1]) not in (1, 2) or len(rows[-1]) != len(rows[0]):
            message = f"line {number} of {path} has {text.plural(len(rows[-1]), 'column')}"
            raise Error(message, hint="every line needs one value, or a real and an imaginary part")
    table = np.array(rows).reshape(len(rows), -1 if rows else 1)
    if table.shape[1] == 1 or (header and _TIME_NAME.match(header)):
        return table[:, -1]
    steps = np.diff(table[:, 0])
    if len(steps) > 6 and steps.min() > 0 and steps.max() < 1.5 * steps.min():
        note("the first column rises evenly, but is read as the real part: head it time if it is")
    return np.asarray(table[:, 0] + 1j * table[:, 1])


def _separator_pattern(header: str | None, lines: list[str]) -> str:
    """Guess what separates the columns. A comma between digits may instead be a decimal comma."""
    body = "\n".join(lines)
    if ";" in body or "\t" in body:
        return ";" if ";" in body else "\t+"
    if "," not in body:
        return r"\s+"
    if header is not None:
        return "," if "," in header else r"\s+"
    decimals = all(re.fullmatch(r"(?i)[+-]?\d+(,\d+)?(e[+-]?\d+)?", line) for line in lines)
    if decimals and all(re.fullmatch(r"[+-]?\d+,(0|[1-9]\d?)", line) for line in lines):
        note("each line is read as one number with a decimal comma; a header can say otherwise")
    return r"\s+" if decimals else ","


def check_destination(path: Path | None, signals: Array) -> None:
    """Raise if `signals` cannot be written to `path`. None stands for CSV on standard output."""
    suffix = path.suffix.lower() if path else ".csv"
    if suffix not in (".csv", ".npy"):
        raise Error(f"cannot tell the format from the name {path}", hint="end it in .csv or .npy")
    if suffix == ".csv" and signals.ndim > 1 and signals.size > signals.shape[-1]:
        raise Error("a CSV file holds only one signal", hint="write a batch to a .npy file")


def to_csv(signal: Array) -> str:
    return "real,imag\n" + "".join(f"{x.real:.9g},{x.imag:.9g}\n" for x in signal.ravel().tolist())


def write_signals(path: Path, signals: Array) -> None:
    with files.replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(data := io.BytesIO(), signals)
            file.write(data.getbuffer())
        else:
            file.write(to_csv(signals).encode())
