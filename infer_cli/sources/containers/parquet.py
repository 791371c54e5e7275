"""A Parquet table with an image in each row, as Hugging Face's datasets are stored."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from infer_cli.errors import ImageError
from infer_cli.sources.containers.random_access import Container
from infer_cli.sources.source import KnownClass, Version
from infer_cli.support import cache

_IMAGE_TITLES = ("image", "img")
_LABEL_TITLES = ("label", "labels", "fine_label", "class", "target")
_ROWS_AT_ONCE, _MOST_OPEN_TABLES = 16, 2


class Row(NamedTuple):
    group: int
    number: int  # Within its row group.
    version: Version

    def read(self, container: Container) -> bytes:
        with _OPENING:
            table = _table_of(container)
        return table.image(self.group, self.number)


def rows(container: Container) -> Iterator[tuple[Row, list[KnownClass] | None]]:
    """Yield each row with its classes, if it has any. This reads no image."""
    table, version = _Table(container), (0, int(cache.digest(repr(container.version))[:12], 16))
    for group in range(table.file.num_row_groups):
        for number, classes in enumerate(table.classes_in(group)):
            yield Row(group, number, version), classes


class _Table:
    def __init__(self, container: Container) -> None:
        with _table_errors("not a Parquet table, or one that is cut short and has lost its index"):
            file = container.place if container.is_direct else container.open()
            self.file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = self.file.schema_arrow
        self._features = _features_of(schema)
        self._image, self._label = _image_column(schema), self._label_column(schema)
        self._lock = threading.Lock()
        self._group, self._start = -1, 0  # Where `_images` are from.
        self._images: list[bytes | None] = []
        self._batches: Iterator[Any] = iter(())
        self._failure: ImageError | None = None

    def image(self, group: int, number: int) -> bytes:
        """A row group is read forward, a few rows at a time."""
        with self._lock:
            if group != self._group or number < self._start:
                self._group, self._start, self._images, self._failure = group, 0, [], None
                settings = {"row_groups": [group], "columns": [self._image], "use_threads": False}
                self._batches = self.file.iter_batches(_ROWS_AT_ONCE, **settings)
            while number >= self._start + len(self._images):
                self._read_on()
            if (data := self._images[number - self._start]) is None:
                raise ImageError("the row holds no image, or only the path of one", "not_found")
            return data

    def classes_in(self, group: int) -> list[list[KnownClass] | None]:
        if self._label:
            with suppress(ImageError), _table_errors(""):  # Its images then fail on their own.
                column = self.file.read_row_group(group, [self._label], use_threads=False)[0]
                return [*map(self._known, column.to_pylist())]
        return [None] * self.file.metadata.row_group(group).num_rows

    def _read_on(self) -> None:
        if self._failure:
            raise ImageError(str(self._failure), self._failure.kind)
        try:
            with _table_errors("this part of the table is damaged"):
                values = next(self._batches)[0].to_pylist()
        except ImageError as error:
            self._failure = error
            self._group = self._group if error.kind == "damaged" else -1  # Or else try again.
            raise
        self._start += len(self._images)
        self._images = [value["bytes"] if isinstance(value, dict) else value for value in values]

    def _label_column(self, schema: Any) -> str | None:
        def holds_classes(kind: Any) -> bool:
            kind = getattr(kind, "value_type", kind)
            is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
            return bool(is_number or kind in (pa.string(), pa.large_string()))

        named = [name for name in schema.names if self._names_of(name)]
        titled = [name for name in _LABEL_TITLES if name in (named or schema.names)]
        return next((n for n in [*titled, *named] if holds_classes(schema.field(n).type)), None)

    def _names_of(self, column: str | None) -> list[str]:
        """Return the names of a ClassLabel feature, or of a list of those."""
        with suppress(LookupError, TypeError, AttributeError):
            feature = self._features[column]
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            return feature["names"]  # type: ignore[no-any-return]
        return []

    def _known(self, value: Any) -> list[KnownClass] | None:
        """An unlabelled row, as in a test split, has -1. A gap makes pandas store floats."""
        if isinstance(value, float):
            value = int(value) if value.is_integer() else None
        if value is None or value == "" or (isinstance(value, int) and value < 0):
            return None
        names = self._names_of(self._label)
        return [
            KnownClass(str(names[x]), x)
            if isinstance(x, int) and 0 <= x < len(names)
            else KnownClass(str(x))
            for x in (value if isinstance(value, list) else [value])
        ]


_OPENING = threading.Lock()
_table_of = lru_cache(_MOST_OPEN_TABLES)(_Table)


def _features_of(schema: Any) -> Any:
    with suppress(LookupError, TypeError, ValueError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return {}


def _image_column(schema: Any) -> str:
    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
            if kind == pa.null():  # Each row has only a path, and will say so.
                return True
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    if not (columns := [field.name for field in schema if holds_bytes(field.type)]):
        message = f"the table has no column of images; it has {', '.join(schema.names)}"
        raise ImageError(message, "not_an_image")
    return str(min(columns, key=lambda name: name not in _IMAGE_TITLES))


@contextmanager
def _table_errors(problem: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, StopIteration) as error:
        if isinstance(error, OSError) and error.errno:
            raise ImageError(f"cannot read the file: {error.strerror}", "unreadable") from None
        raise ImageError(problem, "damaged") from None
