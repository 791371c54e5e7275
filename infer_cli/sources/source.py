"""`Source`: one input image, wherever it is stored."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, NamedTuple

from infer_cli.errors import ImageError

if TYPE_CHECKING:
    from PIL.Image import Image

    from infer_cli.preprocess.execute import OnStage
    from infer_cli.spec.preprocessor import Preprocessor
    from infer_cli.support.arrays import Array

Version = tuple[int, int]  # A size in bytes, and a time of modification or a checksum.


class KnownClass(NamedTuple):
    """A class that is stored with an image. `number` is its place in the data set's own list."""

    name: str
    number: int | None = None


class Source(ABC):
    """One input. A new kind must define `open`. If it is stored somewhere, it should also define
    `version` and `can_reopen`, which resuming, sorting and reports rely on.

    `name` is what records call it. `key` is its path relative to the inputs, with forward slashes,
    which stays the same if they all move. Resuming, shards and sorting use the key.
    """

    from_list = False  # If `--files-from` named it, its key starts from no named folder.
    reading: Literal["direct", "remote", "in order"] = "direct"
    """Whether it is quick to read, takes a request, or is quick only after the one before it."""
    listed_size = 0  # In bytes, if finding it showed that.
    inner: str | None = None  # Its path in the archive that was named, if it is in one.
    known_classes: Sequence[KnownClass] | None = None

    def __init__(self, name: str, key: str = "") -> None:
        self.name, self.key = name, key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and (self.name, self.key) == (other.name, other.key)

    def __hash__(self) -> int:
        return hash(self.name)

    @abstractmethod
    def open(self, max_bytes: int) -> "AbstractContextManager[bytes | IO[bytes] | Image]":
        """Give the content for the decoder, or raise `ImageError`.

        The decoder enforces `max_bytes`. A stream only has to stop reading once it is past that.
        """

    def version(self) -> Version | None:
        """Return a stamp that changes when the content does, or None if there is none."""
        return None

    def take_version(self, version: Version | None) -> None:  # noqa: B027
        """Keep the version that another process found, if asking again would take a request."""

    @property
    def file_name(self) -> str:
        """The relative path that a copy of it gets."""
        return self.key

    @property
    def is_failed_listing(self) -> bool:
        """Whether it stands for a folder or an archive whose images could not all be found."""
        return self.key.endswith("/")

    def exists(self) -> bool:
        return True

    def can_reopen(self) -> bool:
        """Whether it can be opened again by its name, which a pipe cannot."""
        return False

    def local_path(self) -> str | None:
        """Return a path by which another process on this machine could read it."""
        return None

    def portable(self, max_bytes: int) -> "Source":
        """Return an equal source for a process that has another working folder."""
        return self

    def can_be_read_twice(self) -> bool:
        return self.can_reopen()

    def for_another_process(self, max_bytes: int) -> "Source | None":
        """Return a source that a worker process can decode, or None to decode it in this one."""
        return self.loaded(max_bytes)

    def prefetched(self, room: int) -> "Source":
        """Return a `BytesSource` if this is quick to read and within `room` bytes, or else self."""
        return self

    def loaded(self, max_bytes: int) -> "Source":
        """Read all of it now. Return a `BytesSource`, or a `FailedSource` with the reason."""
        try:
            if (version := self.version()) and version[0] > max_bytes:
                from infer_cli.preprocess.sniff import file_too_large

                raise file_too_large(max_bytes)
            return BytesSource(self.name, data=self.content(max_bytes))
        except ImageError as error:
            return FailedSource(self, error)

    def save_as(self, path: Path) -> None:
        """Write a copy of the content to a new file."""
        path.write_bytes(self.content(sys.maxsize))

    def equals_file(self, path: str | Path, trust_version: bool = False) -> bool:
        """Whether a file has the same content. With `trust_version`, equal versions are proof."""
        return Path(path).read_bytes() == self.content(sys.maxsize)

    def to_sample(
        self, preprocessor: "Preprocessor", on_stage: "OnStage | None" = None
    ) -> "Array | ImageError":
        """Decode it into one sample for a model. A failure is returned rather than raised."""
        try:
            with self.open(preprocessor.recipe.decode.max_bytes) as content:
                return preprocessor.sample(content, on_stage)
        except ImageError as error:
            return ImageError(str(error), error.kind)  # A traceback would keep the pixels alive.
        except MemoryError:
            return ImageError("not enough memory for this picture", "too_large")

    def to_repeatable_sample(self, preprocessor: "Preprocessor") -> "Array | ImageError":
        """As `to_sample`, for work that will read the source again, which rules out a pipe."""
        if not self.can_be_read_twice() and self.exists():
            return ImageError("it is not a file that can be read twice", "unreadable")
        return self.to_sample(preprocessor)

    def content(self, max_bytes: int) -> bytes:
        """Return all its bytes, or raise `ImageError`."""
        with self.open(max_bytes) as content:
            return content if isinstance(content, bytes) else read_stream(content, max_bytes)  # type: ignore[arg-type]


Sources = Iterable[Source | None]
"""Inputs in order. None is a pause: finish everything before it, and only then ask for more."""


class BytesSource(Source):
    """The content of an image file, in memory."""

    def __init__(self, name: str, key: str = "", *, data: bytes) -> None:
        super().__init__(name, key)
        self.data = data

    def open(self, max_bytes: int) -> AbstractContextManager[bytes]:
        return nullcontext(self.data)

    def can_be_read_twice(self) -> bool:
        return True

    def loaded(self, max_bytes: int) -> Source:
        return self


class FailedSource(Source):
    """Stands for a source that is already known to fail, so that it gets its record unopened."""

    def __init__(self, source: Source, error: ImageError) -> None:
        super().__init__(source.name, source.key)
        self.error, self._version = error, source.version()

    def open(self, max_bytes: int) -> AbstractContextManager[bytes]:
        raise self.error

    def for_another_process(self, max_bytes: int) -> None:
        return None

    def version(self) -> Version | None:
        return self._version

    def exists(self) -> bool:
        return False


def failed_listing(
    name: str, key: str, error: ImageError, version: Version | None = None
) -> Source:
    """Return the source by which a job reports that not all under a name could be listed."""
    source = FailedSource(BytesSource(name, f"{key}/", data=b""), error)
    source.inner, source._version = "", version
    return source


def read_stream(stream: IO[bytes], max_bytes: int) -> bytes:
    """Read to the end of a stream, or until more than `max_bytes` have come."""
    parts, total = [], 0
    while total <= max_bytes and (part := stream.read(1 << 20)):
        parts.append(part)
        total += len(part)
    return b"".join(parts)
