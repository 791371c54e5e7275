"""Objects in S3, or in any store that speaks its protocol. botocore finds the settings."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from botocore import exceptions
from s3fs import S3FileSystem

from infer_cli.errors import ImageError
from infer_cli.sources.remote import store
from infer_cli.sources.remote.store import Response, Store, status_error, tag_number, version_from
from infer_cli.sources.source import Version
from infer_cli.support.notes import note

_KEYS_ON_A_PAGE = 1000


class S3(Store):
    """It calls the file system's client itself, since s3fs would hold a whole listing in memory."""

    def __init__(self) -> None:
        self._lock, self._client = asyncio.Lock(), None

    async def get(self, url: str, start: int = 0) -> Response:
        part = {"Range": f"bytes={start}-"} if start else {}
        answer = await (await self._connected()).get_object(**_place(url), **part)
        headers = answer["ResponseMetadata"]["HTTPHeaders"] | {"content-encoding": "identity"}
        return Response(version_from(headers), start, answer["Body"].read, answer["Body"].close)

    async def head(self, url: str) -> Version:
        answer = await (await self._connected()).head_object(**_place(url))
        return answer["ContentLength"], tag_number(answer["ETag"])

    def listing(self, prefix: str, recursive: bool) -> Iterator[tuple[str, Version]]:
        bucket, start = _place(prefix).values()
        query = {"Bucket": bucket, "Prefix": start, "MaxKeys": _KEYS_ON_A_PAGE}
        query |= {} if recursive else {"Delimiter": "/"}
        while True:
            page = self.run(partial(self._page, query))
            for entry in page.get("Contents", ()):
                yield entry["Key"][len(start) :], (entry["Size"], tag_number(entry.get("ETag", "")))
            yield from ((folder["Prefix"], (0, 0)) for folder in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def translated(self, error: Exception) -> ImageError | None:
        if isinstance(error, exceptions.ClientError):
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], _code_of(error)
            return status_error(408 if code == "RequestTimeout" else status, code)
        if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
            return super().translated(TimeoutError())
        if isinstance(error, exceptions.SSLError):
            return ImageError("the server's certificate is not trusted", "unreadable")
        if isinstance(error, exceptions.EndpointConnectionError):
            return store.TemporaryError("cannot connect to the S3 endpoint")
        broken = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
        )
        if isinstance(error, broken):
            return super().translated(ConnectionError())
        if isinstance(error, exceptions.ParamValidationError):
            return ImageError("not a valid bucket and key", "not_found")
        if isinstance(error, exceptions.BotoCoreError | ValueError):  # These hold no secret.
            return ImageError(f"S3's settings are wrong: {error}", "unreadable")
        return super().translated(error)

    async def _page(self, query: dict[str, Any]) -> Any:
        return await (await self._connected()).list_objects_v2(**query)

    async def _connected(self) -> Any:
        async with self._lock:
            if not self._client:
                self._files = _file_system()
                self._client = await self._files.set_session()
                if not self._files.anon and not (self._files.key or await self._has_credentials()):
                    note("there are no AWS credentials, so only public buckets can be read")
                    self._files = _file_system(anon=True)
                    self._client = await self._files.set_session()
        return self._client

    async def _has_credentials(self) -> bool:
        return bool(await self._files.session.get_credentials())


def _file_system(**more: Any) -> Any:
    settings = {
        "retries": {"total_max_attempts": 1},  # Retrying is left to `Store.run`.
        "max_pool_connections": store.CONNECTIONS,
        "connect_timeout": store.SILENT_SECONDS,
        "read_timeout": store.SILENT_SECONDS,
    }
    return S3FileSystem(config_kwargs=settings, skip_instance_cache=True, **more)


def _place(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


def _code_of(error: Any) -> str:
    """The answer to HEAD has no body, so its code is only the status again."""
    code = str(error.response.get("Error", {}).get("Code") or "")
    return code if code.isalpha() else ""
