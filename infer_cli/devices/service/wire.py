"""How a client reaches the service: where its socket is, and the messages that cross it.

A message is four bytes of length and a JSON object. Anything bulky lies in a region of shared
memory, which the client hands over with its first message; `sizes` says how it is divided. The two
ends take turns, so one region serves both ways. It is read and written rather than mapped: a peer
that shrinks a mapped file would crash this process.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from infer_cli.errors import DeviceError, Error, ImageError, ModelError

VERSION = 1
MAX_MESSAGE_BYTES = 1 << 20
MAX_SHARED_BYTES = 4 << 30

_MAX_ADDRESS_BYTES = 100
_KEPT_SHARED_BYTES = 64 << 20  # After a larger message, the region's memory is given back.
_MESSAGE_TIMEOUT_SECONDS = 30
_ERRORS = {kind.__name__: kind for kind in (Error, ModelError, DeviceError, ImageError)}

Message = dict[str, Any]
Block = bytes | bytearray | memoryview
Received = tuple[Message, list[bytearray]]  # A message and its blocks.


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


class ChannelError(Exception):
    """The other end has gone, or does not keep to the protocol."""


class Channel:
    """One end of a connection. The client's end is given the shared region's file descriptor."""

    def __init__(self, connection: socket.socket, region: int | None = None) -> None:
        self.socket, self._region = connection, region
        self._unsent_fds = [] if region is None else [region]

    def send(self, message: Message, blocks: Sequence[Block] = ()) -> None:
        sizes = [len(block) for block in blocks]
        data = json.dumps(message | {"sizes": sizes}).encode()
        if len(data) > MAX_MESSAGE_BYTES or sum(sizes) > MAX_SHARED_BYTES:
            raise DeviceError("that is too much for one call to the service", "invalid_input")
        data = len(data).to_bytes(4) + data
        try:
            self._write_blocks(blocks)
            self.socket.settimeout(_MESSAGE_TIMEOUT_SECONDS)
            if self._unsent_fds:
                data = data[socket.send_fds(self.socket, [data], self._unsent_fds) :]
                self._unsent_fds = []
            self.socket.sendall(data)
        except OSError as error:
            raise ChannelError(error.strerror or str(error)) from error

    def receive(self, timeout: float | None = None) -> Received:
        """Return the next message and its blocks. `timeout` limits the wait for its start."""
        try:
            self.socket.settimeout(timeout)
            start, descriptors, _, _ = socket.recv_fds(self.socket, 4, int(self._region is None))
            self._region = descriptors[0] if descriptors else self._region
            self.socket.settimeout(_MESSAGE_TIMEOUT_SECONDS)
            length = int.from_bytes(start + self._receive_exactly(4 - len(start)))
            if length > MAX_MESSAGE_BYTES:
                raise ChannelError(f"a message of {length:,} bytes is over the limit")
            message = json.loads(self._receive_exactly(length))
            return message, self._read_blocks(message.pop("sizes", []))
        except OSError as error:
            raise ChannelError(error.strerror or str(error)) from error
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ChannelError("a message is malformed") from error

    def close(self) -> None:
        self.socket.close()
        region, self._region = self._region, None
        if region is not None:
            os.close(region)

    def _receive_exactly(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            if not (part := self.socket.recv(count - len(data))):
                raise ChannelError("the connection was closed")
            data += part
        return bytes(data)

    def _write_blocks(self, blocks: Sequence[Block]) -> None:
        offset = 0
        for block in blocks:
            view = memoryview(block)
            while view:
                count = os.pwrite(self._region_fd(), view, offset)
                view, offset = view[count:], offset + count

    def _read_blocks(self, sizes: list[int]) -> list[bytearray]:
        total = sum(sizes)
        if total and not total <= min(MAX_SHARED_BYTES, os.fstat(self._region_fd()).st_size):
            raise ChannelError("a message names more shared memory than there is")
        if min(sizes, default=0) < 0:
            raise ChannelError("a message is malformed")
        blocks, offset = [bytearray(size) for size in sizes], 0
        for block in blocks:
            view = memoryview(block)
            while view:
                if not (count := os.preadv(self._region_fd(), [view], offset)):
                    raise ChannelError("the shared memory has shrunk")
                view, offset = view[count:], offset + count
        if total > _KEPT_SHARED_BYTES:
            os.ftruncate(self._region_fd(), 0)
        return blocks

    def _region_fd(self) -> int:
        if self._region is None:
            raise ChannelError("no shared memory was handed over")
        return self._region


def new_region() -> int:
    """Return a descriptor of anonymous memory, which is freed when the last process closes it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("infer-cli")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def is_same_user(connection: socket.socket) -> bool:
    """Whether the peer is this user. Only Linux tells; elsewhere file permissions have to do."""
    if sys.platform != "linux":
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def pack_error(error: Error) -> Message:
    name = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _ERRORS)
    kind = error.kind if isinstance(error, DeviceError | ImageError) else None
    text = str(error)[: MAX_MESSAGE_BYTES // 16]
    return {"error": text, "type": name, "kind": kind, "hint": error.hint}


def unpack_error(reply: Message) -> Error:
    error = _ERRORS.get(reply.get("type", ""), DeviceError)(reply["error"], hint=reply.get("hint"))
    if isinstance(error, DeviceError | ImageError) and reply.get("kind"):
        error.kind = reply["kind"]
    return error
