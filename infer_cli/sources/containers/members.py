"""An image inside a container."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from infer_cli.errors import ImageError
from infer_cli.sources import urls
from infer_cli.sources.containers.random_access import Container
from infer_cli.sources.fetched import FetchedSource
from infer_cli.sources.source import Source, Version

CUT = "the archive is cut short"


class Entry(Protocol):
    """Where a member lies. It is small, and can be pickled."""

    @property
    def version(self) -> Version:
        """Its size comes first, or 0 where only reading it would tell."""

    def read(self, container: Container) -> bytes: ...


class Member(FetchedSource):
    """`inner` is its path in the container."""

    def __init__(self, container: Container, inner: str, key: str, entry: Entry) -> None:
        super().__init__(urls.joined(container.name, inner), key)
        self._container, self._entry, self.listed_size = container, entry, entry.version[0]
        self.reading = "direct" if container.is_direct and self.listed_size else "in order"

    def fetch(self, max_bytes: int) -> bytes:
        if self.listed_size <= max_bytes:
            with reading_errors():
                if len(data := self._entry.read(self._container)) <= max_bytes:
                    return data
        from infer_cli.preprocess.sniff import file_too_large

        raise file_too_large(max_bytes)

    def version(self) -> Version:
        return self._entry.version

    def prefetched(self, room: int) -> Source:
        return self.loaded(room) if 0 < self.listed_size <= room else self

    def portable(self, max_bytes: int) -> Source:
        """Another process would have to unpack all that comes before it in a compressed archive."""
        return self.loaded(max_bytes) if self._container.compression else self


@contextmanager
def reading_errors() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise ImageError(CUT, "truncated") from None
    except OSError as error:
        raise ImageError(f"cannot read the file: {error.strerror or error}", "unreadable") from None
