"""Choosing the store for a URL. A process has one of each, which keeps its connections open."""

import os
import threading
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from infer_cli.errors import Error, install_hint
from infer_cli.sources import urls

if TYPE_CHECKING:
    from infer_cli.sources.remote.store import Store

_S3_SETTINGS = ("AWS_", "FSSPEC_S3")
_LOCK = threading.Lock()


def store_for(url: str) -> "Store":
    if urls.is_s3(url) and urls.public_name(url) != url:
        hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        raise Error(f"{urls.public_name(url)} cannot take credentials in its URL", hint=hint)
    with _LOCK:
        return _store(urls.is_s3(url))


def forget_stores() -> None:
    """Have the next request read the settings again."""
    _store.cache_clear()


def s3_settings() -> dict[str, str]:
    """Return the environment's variables that say where S3 is, and who is asking."""
    return {name: value for name, value in os.environ.items() if name.startswith(_S3_SETTINGS)}


def adopt_s3_settings(settings: Mapping[str, str]) -> None:
    """Take another process's settings, unless this one has keys or a profile of its own."""
    if not {"AWS_ACCESS_KEY_ID", "AWS_PROFILE"} & os.environ.keys():
        os.environ.update({**settings, **s3_settings()})


@lru_cache
def _store(is_s3: bool) -> "Store":
    if not is_s3:
        from infer_cli.sources.remote.web import Web

        return Web()
    if not find_spec("s3fs"):
        raise Error("s3:// needs s3fs, which is not installed", hint=install_hint("s3"))
    from infer_cli.sources.remote.s3 import S3

    return S3()
