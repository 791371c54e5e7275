"""The names that classes have as folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from infer_cli.support.files import safe_name

UNSURE = "_unsure"

_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")  # Reserved on Windows.


def folder_names(labels: Sequence[str]) -> list[str]:
    """Name each class's folder: one safe path component, distinct even if case is ignored."""
    names = []
    for index, label in enumerate(labels):
        name = safe_name(label).strip(". ") or str(index)
        names.append(f"_{name}" if _DEVICES.match(name) else name)
    while True:
        folded = [unicodedata.normalize("NFC", name).casefold() for name in names]
        counts = Counter([UNSURE, *folded])
        if max(counts.values()) == 1:
            return names
        names = [f"{n}_{i}" if counts[f] > 1 else n for i, (n, f) in enumerate(zip(names, folded))]
