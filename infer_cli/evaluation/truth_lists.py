"""Splitting a truth file's cell into the several classes that it lists."""

import ast
import re
from contextlib import suppress

from infer_cli.spec.labels.lookup import ClassLookup

_SEPARATORS = (";", "|", ",", None)  # None splits at spaces.
_NUMBERS_OR_IDS = re.compile(r"n?\d+([ ,]+n?\d+)+")  # `3,0` alone would be read as the number 3.


def listed_classes(cells: list[str], delimiter: str, classes: ClassLookup) -> list[str]:
    """Return the names in cells that `delimiter` stood between. They need not all be classes."""
    cells = [cell for cell in cells if cell]
    if len(cells) == 1:
        return _split(cells[0], classes)
    joined = f"{delimiter} ".join(cells)
    if joined.startswith("[") or not all(map(classes.matches, cells)):
        return _split(joined, classes)
    return cells


def _split(cell: str, classes: ClassLookup) -> list[str]:
    if not cell or (classes.matches(cell) and not _NUMBERS_OR_IDS.fullmatch(cell)):
        return [cell] if cell else []
    if cell == "set()":
        return []
    if re.fullmatch(r"(?s)[\[({].*[\])}]", cell):  # As JSON, pandas or NumPy writes a list.
        with_commas = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell[1:-1])
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [str(item) for item in ast.literal_eval(f"[{with_commas}]")]
        cell = re.sub(r"\b([01])\.(?= |$)", r"\1", cell[1:-1])  # NumPy's floats.
    splits = ([part.strip() for part in cell.split(separator)] for separator in _SEPARATORS)
    readings = [[*filter(None, parts)] for parts in splits if len(parts) > 1]
    # If no reading fits, the likeliest is kept, so that the error names the class at fault.
    fitting = (names for names in readings if all(map(classes.matches, names)))
    hopeful = (names for names in readings if any(map(classes.matches, names)))
    return next(fitting, None) or next(hopeful, [cell.strip()] if cell.strip() else [])
