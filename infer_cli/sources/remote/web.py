"""Objects on a web server."""

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem

from infer_cli.sources.remote import store
from infer_cli.sources.remote.store import Response, Store, status_error, version_from
from infer_cli.sources.source import Version
from infer_cli.support.version import __version__


class Web(Store):
    def __init__(self) -> None:
        silent = store.SILENT_SECONDS
        settings = {
            "timeout": aiohttp.ClientTimeout(None, sock_connect=silent, sock_read=silent),
            "trust_env": True,  # For proxies, and passwords in .netrc.
            "headers": {"User-Agent": f"infer-cli/{__version__}", "Accept-Encoding": "identity"},
        }
        self._files = HTTPFileSystem(client_kwargs=settings, skip_instance_cache=True)

    async def get(self, url: str, start: int = 0) -> Response:
        response = await self._request("GET", url, {"Range": f"bytes={start}-"} if start else {})
        if not response.ok:
            response.close()
            raise status_error(response.status, "", response.headers.get("Retry-After", ""))
        start = start if response.status == 206 else 0
        return Response(
            version_from(response.headers), start, response.content.read, response.close
        )

    async def head(self, url: str) -> Version:
        """A URL that is signed for GET refuses HEAD, and so do some servers."""
        async with await self._request("HEAD", url, {}) as answer:
            if answer.ok:
                return version_from(answer.headers)
        (response := await self.get(url)).close()
        return response.version

    async def _request(
        self, method: str, url: str, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        session: aiohttp.ClientSession = await self._files.set_session()
        try:
            # A signature holds only if the URL is sent exactly as it is written.
            target = yarl.URL(url.partition("#")[0], encoded=url.isascii() and " " not in url)
            target.port  # noqa: B018  # It is checked only now.
        except ValueError:
            raise aiohttp.InvalidURL("") from None
        return await session.request(method, target, headers=headers)
