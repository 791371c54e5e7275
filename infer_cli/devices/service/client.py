"""A client's connections to the service: one for each thread that is waiting on it."""

import os
import shlex
import socket
import threading
import weakref
from collections.abc import Sequence

from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.service import wire
from infer_cli.devices.service.wire import Block, Channel, ChannelError, Message, Received
from infer_cli.errors import DeviceError
from infer_cli.support.notes import note

_CONNECT_TIMEOUT_SECONDS = 10


class Client:
    """One session with the service. Its handles stay valid until its last connection closes."""

    def __init__(self, info: DeviceInfo) -> None:
        self._path = wire.socket_path(name := info.name.partition(":")[2])
        if info.options or info.device_id:
            hint = "give them to infer-cli serve"
            raise DeviceError("the service takes no device options", "invalid_config", hint=hint)
        self._session = os.urandom(16).hex()
        self._changed = threading.Condition()
        self._open: list[Channel] = []
        self._may_connect = True
        self.close = weakref.finalize(self, _close_all, self._open)
        remedy = "start one with: infer-cli serve"
        remedy += f" --socket {shlex.quote(name)}" if name else ""
        try:
            channel, self.hello = self._connect()
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise unavailable(info, f"no service is listening at {self._path}", remedy) from None
        except (OSError, ChannelError) as error:
            reason = f"cannot use the service at {self._path}: {error}"
            raise unavailable(info, reason, "stop it, and start it again") from error
        self._open.append(channel)
        self._idle = [channel]

    def call(self, op: str, message: Message, blocks: Sequence[Block] = ()) -> Received:
        """Send a request, and return the reply with its blocks. Raise any error in the reply."""
        channel = self._acquire()
        try:
            channel.send({"op": op, **message}, blocks)
            reply, results = channel.receive()
        except DeviceError:  # Nothing was sent.
            self._release(channel)
            raise
        except BaseException as error:  # After an interrupt too, the two ends are out of step.
            with self._changed:
                self._open.remove(channel)
                self._changed.notify_all()
            channel.close()
            if isinstance(error, ChannelError):
                raise self._disconnected(str(error)) from error
            raise
        self._release(channel)
        for text in reply.get("notes", ()):
            note(text)
        if "error" in reply:
            raise wire.unpack_error(reply)
        return reply, results

    def _acquire(self) -> Channel:
        """Return an idle connection or a new one, or wait for one if no more can be opened."""
        with self._changed:
            while not self._idle:
                if not self._open:
                    raise self._disconnected("the connection was closed")
                if not self._may_connect:
                    self._changed.wait()
                    continue
                try:
                    self._open.append(channel := self._connect(joining=True)[0])
                except (OSError, ChannelError):  # A draining service still serves the open ones.
                    self._may_connect = False
                else:
                    return channel
            return self._idle.pop()

    def _release(self, channel: Channel) -> None:
        with self._changed:
            self._idle.append(channel)
            self._changed.notify()

    def _connect(self, joining: bool = False) -> tuple[Channel, Message]:
        if os.stat(self._path).st_uid != os.geteuid():
            raise ChannelError("it is another user's")
        channel = Channel(socket.socket(socket.AF_UNIX), wire.new_region())
        try:
            channel.socket.settimeout(_CONNECT_TIMEOUT_SECONDS)
            with wire.short_name(self._path) as name:
                channel.socket.connect(name)
            if not wire.is_same_user(channel.socket):
                raise ChannelError("it is another user's")
            hello = {"version": wire.VERSION, "session": self._session, "joining": joining}
            channel.send({"op": "hello", **hello})
            reply, _ = channel.receive(_CONNECT_TIMEOUT_SECONDS)
            if "error" in reply or reply.get("version") != wire.VERSION:
                raise ChannelError(reply.get("error", "it speaks another version of the protocol"))
        except BaseException:
            channel.close()
            raise
        return channel, reply

    def _disconnected(self, reason: str) -> DeviceError:
        hint = "start it again; a run into a JSONL or CSV file can then go on with --resume"
        return DeviceError(f"lost the service at {self._path}: {reason}", "disconnected", hint=hint)


def _close_all(channels: list[Channel]) -> None:
    for channel in channels:
        channel.close()
