"""A URL as an input: one object, or in S3 also all the images under a prefix."""

from collections.abc import Iterator

from infer_cli.sources import names, urls
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source


def claims(name: str) -> bool:
    return urls.is_url(name)


def is_prefix(name: str) -> bool:
    """Whether to look under this name first. The web has no listings."""
    return urls.is_s3(name) and not names.is_picture(name)


def find(name: str, key: str, selection: Selection) -> Iterator[Source]:
    from infer_cli.sources.remote.objects import RemoteSource, under_prefix

    if is_prefix(name):
        return under_prefix(name, key, selection)
    return iter([RemoteSource(name, key)])
