"""Where the service's socket is."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from infer_cli.errors import DeviceError

_MAX_ADDRESS_BYTES = 100


def socket_path(path: str | None = None) -> str:
    """Return the absolute form of `path`, or the user's default socket."""
    if sys.platform == "win32":
        raise DeviceError("the service needs Unix sockets", "unavailable", hint="use --device cpu")
    if path:
        return os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(folder := os.environ.get("XDG_RUNTIME_DIR", "")):
        return os.path.abspath(os.path.join(folder, "infer-cli", "service.sock"))
    folder = os.environ.get("TMPDIR") or "/tmp"
    return os.path.abspath(os.path.join(folder, f"infer-cli-{os.geteuid()}", "service.sock"))


@contextmanager
def short_name(path: str) -> Iterator[str]:
    """Yield a name for `path` that fits in a socket address, which has room for about 100 bytes."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES or not os.path.isdir("/proc/self/fd"):
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
