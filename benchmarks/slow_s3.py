"""FOLDER: run SeaweedFS behind a proxy that delays each request, until stdin is closed.

It first prints the environment with which to reach them.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))

from servers import seaweedfs

DELAY_SECONDS = 0.05


async def forward(reader, writer, delay):
    with suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            if delay:
                await asyncio.sleep(delay)
            writer.write(data)
            await writer.drain()
    writer.close()


async def serve(settings):
    direct = settings["AWS_ENDPOINT_URL"]

    async def connect(reader, writer):
        answers, requests = await asyncio.open_connection(
            "127.0.0.1", direct.rpartition(":")[2], limit=1 << 20
        )
        with suppress(asyncio.CancelledError):  # Idle connections are still open at the end.
            await asyncio.gather(
                forward(reader, requests, DELAY_SECONDS), forward(answers, writer, 0)
            )

    proxy = await asyncio.start_server(connect, "127.0.0.1", 0)
    delayed = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    settings |= {"AWS_ENDPOINT_URL": delayed, "UNDELAYED_URL": direct}
    print(*(f"{name}={value}" for name, value in settings.items()), flush=True)
    await asyncio.to_thread(sys.stdin.read)


with seaweedfs(os.environ["INFER_CLI_TEST_WEED"], Path(sys.argv[1])) as (settings, _):
    asyncio.run(serve(settings))
