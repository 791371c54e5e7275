"""An archive or a table as an input: all of it, a folder in it, or one member or row."""

import os
import re
from collections.abc import Iterator

from infer_cli.sources import names, urls
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source


def claims(name: str) -> bool:
    return bool(_splits(name))


def file_of(name: str) -> str:
    """Return the name of the container that holds what is named, or else the name itself."""
    return next((file_name for file_name, _ in _splits(name)), name)


def is_folder(name: str) -> bool:
    """Whether the name stands for many images, and so keys start from it."""
    return any(not _names_one_image(*split) for split in _splits(name)[-1:])


def is_slow_to_list(name: str) -> bool:
    """Whether listing it means unpacking or downloading all of it."""
    paths = (urls.split_query(file)[0] if urls.is_url(file) else file for file, _ in _splits(name))
    tars = [path for path in paths if re.search(rf"(?i){names.TAR_ENDING}\Z", path)]
    return any(urls.is_url(path) or names.suffix_of(path) != ".tar" for path in tars)


def find(name: str, key: str, selection: Selection) -> Iterator[Source]:
    from infer_cli.sources.containers import listing
    from infer_cli.sources.remote import kind as remote

    for file_name, inner in _splits(name):
        if container := listing.container_named(file_name):
            if _names_one_image(file_name, inner):
                return iter([listing.one_image(container, inner, key)])
            return listing.images_in(container, inner, key, selection)
    # A prefix in S3, or a folder on the web, can be named like an archive.
    return remote.find(name, key or os.path.basename(urls.as_path(name)), selection)


def _names_one_image(file_name: str, inner: str) -> bool:
    is_table = re.search(r"(?i)\.parquet(\?|\Z)", file_name)
    return bool(inner) if is_table else names.is_picture(inner)


def _splits(name: str) -> list[tuple[str, str]]:
    """Return each way to read the name as that of a container and a path inside it."""
    is_url = urls.is_url(name)
    path, query = urls.split_query(name) if is_url else (name, "")
    after_host = (path + "/").index("/", path.index("://") + 3) if is_url else 0
    found = []
    for match in re.finditer(rf"(?i){names.CONTAINER_ENDING}(?=[/{re.escape(os.sep)}]|\Z)", path):
        file_name, inner = path[: match.end()], names.confined(path[match.end() :])
        if is_url and not urls.is_s3(name):
            inner = inner.replace("%3F", "?").replace("%23", "#")
        if match.start() >= after_host and (is_url or os.path.isfile(file_name)):
            found.append((file_name + query, inner))
    return found
