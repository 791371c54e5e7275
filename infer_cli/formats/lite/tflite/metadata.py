"""What a TFLite file says of its preprocessing and its labels.

That is a second FlatBuffer, whose slots are those of TFLite Support's metadata_schema.fbs. The
label files that it names are in a zip archive at the end of the model's file.
"""

import io
import re
import zipfile
import zlib
from contextlib import suppress
from typing import Any

from infer_cli.formats.lite.flatbuffer import Buffer, Damaged, Table

_NORMALIZATION, _IMAGE_PROPERTIES = 1, 2  # Members of unions.
_LABEL_FILES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS.
_MOST_LABEL_BYTES = 16 << 20
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def describe(metadata: memoryview | None, content: bytes) -> dict[str, Any]:
    """Return the input's `normalization` as [mean, std], and for each output its `labels`.

    Those are a file's `name` and its `lines`. A part that is damaged has a `problem` in its place,
    which is an error only if the user does not override that part.
    """
    description: dict[str, Any] = {"normalization": None, "labels": []}
    try:
        inputs, outputs = _tensors(metadata)
        description["normalization"] = _normalization(inputs[0]) if inputs else None
    except Damaged as error:
        return {"normalization": {"problem": str(error)}, "labels": {"problem": str(error)}}
    try:
        archive = _Archive(content)
        description["labels"] = [_labels(output, archive) for output in outputs]
    except Damaged as error:
        description["labels"] = {"problem": str(error)}
    return description


def default_image_size(metadata: memoryview | None) -> tuple[int, int] | None:
    """Return the height and width that the metadata gives for an input of any size."""
    with suppress(Damaged):  # `describe` reports it.
        for tensor in _tensors(metadata)[0][:1]:
            content = tensor.table(3)
            image = (
                content.table(1)
                if content and content.number(0, "B") == _IMAGE_PROPERTIES
                else None
            )
            if image and (size := image.table(1)):
                return size.number(1, "I"), size.number(0, "I")
    return None


def _tensors(metadata: memoryview | None) -> tuple[list[Table], list[Table]]:
    """Return the descriptions of the main graph's inputs and outputs."""
    graphs = Buffer(metadata).root().tables(3) if metadata else []
    return (graphs[0].tables(2), graphs[0].tables(3)) if graphs else ([], [])


def _normalization(tensor: Table) -> list[list[float]] | None:
    for unit in tensor.tables(4):
        if unit.number(0, "B") == _NORMALIZATION and (options := unit.table(1)):
            # Through text, so that a float32 keeps its short spelling.
            return [[float(str(x)) for x in options.array(slot, "f")[:8]] for slot in (0, 1)]
    return None


def _labels(tensor: Table, archive: "_Archive") -> dict[str, Any] | None:
    """Return an output's labels. The first file often holds ids, so an English one is preferred."""
    files = [file for file in tensor.tables(6) if file.number(2, "b") in _LABEL_FILES]
    if not files:
        return None
    chosen = next((file for file in files if re.match(r"(?i)en\b|en_", file.text(3))), files[0])
    lines = archive.lines(chosen.text(0))
    if chosen is not files[0]:  # A translation may have gaps, even at its end.
        defaults = archive.lines(files[0].text(0))
        lines += [""] * (len(defaults) - len(lines))
        lines[: len(defaults)] = [line or default for line, default in zip(lines, defaults)]
    return {"name": chosen.text(0), "lines": lines}


class _Archive:
    """The zip archive at the end of a model's file. Only so much is unpacked from it in all."""

    def __init__(self, content: bytes) -> None:
        self._content, self._bytes_left = content, _MOST_LABEL_BYTES
        self._zip: zipfile.ZipFile | None = None

    def lines(self, name: str) -> list[str]:
        try:
            self._zip = self._zip or zipfile.ZipFile(io.BytesIO(self._content))
            # zipfile limits how much it unpacks at once only for these two methods.
            if self._zip.getinfo(name).compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise Damaged(f"{name} is compressed in an unusual way")
            with self._zip.open(name) as file:
                data = file.read(self._bytes_left + 1)
        except (KeyError, OverflowError, *_BAD_ARCHIVE) as error:
            raise Damaged(f"{name} is missing from the end of the file, or is damaged") from error
        self._bytes_left -= len(data) + 16 * data.count(b"\n") + 1024
        if self._bytes_left < 0:
            raise Damaged(f"{name} is too large for a list of labels")
        text = data.decode("utf-8-sig", errors="replace")
        return [line.strip() for line in text.rstrip().split("\n")]
