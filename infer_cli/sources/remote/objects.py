"""A remote object as a source, and finding those under a prefix."""

import posixpath
from collections.abc import Iterator
from urllib.parse import unquote

from infer_cli.errors import ImageError
from infer_cli.sources import names, urls
from infer_cli.sources.fetched import FetchedSource
from infer_cli.sources.remote.stores import store_for
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source, Version, failed_listing


class RemoteSource(FetchedSource):
    """`url` may hold secrets, and `name` does not."""

    reading = "remote"

    def __init__(self, url: str, key: str = "", version: Version | None = None) -> None:
        super().__init__(urls.public_name(url), key)
        store_for(url)  # This refuses what cannot work, such as S3 without its extra.
        self.url, self._version, self._has_asked = url, version, bool(version)
        self.listed_size = version[0] if version else 0
        self.problem: ImageError | None = None  # Why there is no version.

    @property
    def file_name(self) -> str:
        return self.key if urls.is_s3(self.url) else unquote(self.key)

    def fetch(self, max_bytes: int) -> bytes:
        if self.listed_size > max_bytes:
            from infer_cli.preprocess.sniff import file_too_large

            raise file_too_large(max_bytes)
        try:
            data, version = store_for(self.url).fetch(self.url, max_bytes)
        except ImageError:
            self._has_asked = True
            raise
        self.take_version(version)
        return data

    def version(self) -> Version | None:
        """A listing or a fetch tells the version. Only without those does it take a request."""
        if not self._has_asked:
            self._has_asked = True
            try:
                self._version = store_for(self.url).version(self.url)
            except ImageError as error:
                self.problem = ImageError(str(error), error.kind)
        return self._version

    def take_version(self, version: Version | None) -> None:
        self._version, self._has_asked = self._version or version, True

    def exists(self) -> bool:
        """One that cannot be reached just now is not known to be gone."""
        return bool(self.version()) or not (self.problem and self.problem.kind == "not_found")


def under_prefix(url: str, key: str, selection: Selection) -> Iterator[Source]:
    """List the images under a prefix. If there is nothing at all, the URL may be one object's."""
    prefix, found_any = f"{url.rstrip('/')}/", False
    try:
        for path, version in store_for(url).listing(prefix, selection.is_recursive):
            found_any, inner = True, names.confined(path)
            name, own_key = prefix + path, posixpath.join(key, inner)
            if inner and not path.endswith("/") and selection.takes_entry(inner, own_key, name):
                yield RemoteSource(name, own_key, version)
    except ImageError as error:
        problem = ImageError(f"cannot list it: {error}", error.kind)
        yield failed_listing(urls.public_name(url), key, problem)
        return
    if not found_any and not url.endswith("/") and "/" in urls.as_path(url):
        yield RemoteSource(url, key or posixpath.basename(url))
