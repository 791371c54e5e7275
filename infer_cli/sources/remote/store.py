"""What the web and S3 have in common: requests on fsspec's event loop, with retries and limits.

No message here quotes a library's, since those hold the URL with its secrets.
"""

import asyncio
import io
import ssl
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import aiohttp
import tenacity
from fsspec.asyn import get_loop

from infer_cli.errors import ImageError
from infer_cli.sources.source import Version
from infer_cli.support import cache

T = TypeVar("T")

CONNECTIONS = 64
SILENT_SECONDS = 20.0  # A server that sends nothing for this long has timed out.
UNKNOWN_SIZE = -1
_SECONDS_FOR_AN_IMAGE = 600.0
_ATTEMPTS, _ATTEMPTS_AFTER_TIMEOUTS = 5, 2
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 30.0
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)


class TemporaryError(ImageError):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, attempts: int = _ATTEMPTS, retry_after: float = 0) -> None:
        super().__init__(message, "unreadable")
        self.attempts, self.retry_after = attempts, retry_after


class Response(NamedTuple):
    version: Version
    start: int  # Where in the object the body begins. A server may ignore the range it was given.
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]


class Store(ABC):
    """The methods that are not coroutines may be called from any thread, and raise `ImageError`."""

    @abstractmethod
    async def get(self, url: str, start: int = 0) -> Response:
        """Begin to download an object from `start` on."""

    @abstractmethod
    async def head(self, url: str) -> Version: ...

    def listing(self, prefix: str, recursive: bool) -> Iterator[tuple[str, Version]]:
        """Yield the rest of each name that starts with `prefix`, and its object's version."""
        raise ImageError("this kind of server has no listings", "unsupported")

    def translated(self, error: Exception) -> ImageError | None:
        """Return what an exception of the libraries means, or None if it is a bug of ours."""
        if isinstance(error, TimeoutError):
            return TemporaryError("the server timed out", _ATTEMPTS_AFTER_TIMEOUTS)
        if isinstance(
            error, ssl.SSLCertVerificationError | aiohttp.ClientConnectorCertificateError
        ):
            return ImageError("the server's certificate is not trusted", "unreadable")
        if isinstance(error, aiohttp.ClientConnectorError):
            return TemporaryError(f"cannot connect to {error.host}:{error.port}")
        if isinstance(error, aiohttp.TooManyRedirects):
            return ImageError("the server redirects without end", "unreadable")
        if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError | UnicodeError):
            return ImageError("not a valid URL", "not_found")
        if isinstance(error, aiohttp.ClientError | aiohttp.http.HttpProcessingError | OSError):
            return TemporaryError("the connection was dropped")
        return None

    def version(self, url: str) -> Version:
        return self.run(lambda: self.head(url))

    def fetch(self, url: str, max_bytes: int) -> tuple[bytes, Version]:
        """Download a whole object, and stop as soon as it turns out larger than `max_bytes`."""

        async def whole() -> tuple[bytes, Version]:
            response, parts, size = await self.get(url), list[bytes](), 0
            try:
                while max(size, response.version[0]) <= max_bytes:
                    if not (part := await response.read(1 << 20)):
                        return b"".join(parts), response.version
                    parts.append(part)
                    size += len(part)
            finally:
                response.close()
            from infer_cli.preprocess.sniff import file_too_large

            raise file_too_large(max_bytes)

        return self.run(lambda: asyncio.wait_for(whole(), _SECONDS_FOR_AN_IMAGE))

    def run(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request, and repeat it while it fails in a way that may pass."""

        async def attempt() -> T:
            try:
                return await request()
            except Exception as error:
                if isinstance(error, ImageError) or not (ours := self.translated(error)):
                    raise
            raise ours

        def once() -> T:
            return asyncio.run_coroutine_threadsafe(attempt(), get_loop()).result()

        is_temporary = tenacity.retry_if_exception_type(TemporaryError)
        return tenacity.Retrying(retry=is_temporary, stop=_gives_up, wait=_wait, reraise=True)(once)


class Download(io.RawIOBase):
    """An object as a stream, which goes on where it was if the connection is dropped."""

    def __init__(self, store: Store, url: str, start: int = 0) -> None:
        self._store, self._url = store, url
        self._response: Response | None = None
        self._adopt(response := store.run(lambda: store.get(url, start)))
        self.version, self.position = response.version, response.start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._store.run(lambda: self._next(len(buffer)))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def close(self) -> None:
        if self._response:
            self._finalizer()
        super().close()

    def _adopt(self, response: Response) -> None:
        self._response = response
        self._finalizer = weakref.finalize(self, get_loop().call_soon_threadsafe, response.close)

    async def _next(self, most: int) -> bytes:
        try:
            return await (self._response or await self._reconnected()).read(most)
        except Exception:
            self._response = None
            self._finalizer()
            raise

    async def _reconnected(self) -> Response:
        self._adopt(response := await self._store.get(self._url, self.position))
        if response.version != self.version:
            raise ImageError("it changed while it was being read", "unreadable")
        unwanted = self.position - response.start
        while unwanted and (part := await response.read(min(unwanted, 1 << 20))):
            unwanted -= len(part)
        return response


def version_from(headers: Mapping[str, str]) -> Version:
    """Return the whole object's size, and a number that changes when its content does."""
    size = headers.get("content-range", "").rpartition("/")[2] or headers.get("content-length", "")
    is_known = size.isdecimal() and headers.get("content-encoding", "identity") == "identity"
    tag = headers.get("etag") or headers.get("last-modified", "")
    return int(size) if is_known else UNKNOWN_SIZE, tag_number(tag)


def tag_number(tag: str) -> int:
    return int(cache.digest(tag.strip('"'))[:12], 16)


def status_error(status: int, detail: str = "", retry_after: str = "") -> ImageError:
    phrase = detail or next((known.phrase for known in HTTPStatus if known == status), "")
    message = f"the server answered {status} {phrase}".rstrip()
    if status in _TEMPORARY_STATUSES:
        return TemporaryError(
            message, retry_after=int(retry_after) if retry_after.isdecimal() else 0
        )
    return ImageError(message, "not_found" if status in (404, 410) else "unreadable")


def _failure(state: tenacity.RetryCallState) -> TemporaryError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TemporaryError)
    return error


def _gives_up(state: tenacity.RetryCallState) -> bool:
    return state.attempt_number >= _failure(state).attempts


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential_jitter(_FIRST_WAIT_SECONDS, jitter=_FIRST_WAIT_SECONDS)
    return min(_LONGEST_WAIT_SECONDS, max(backoff(state), _failure(state).retry_after))
