"""The service's socket, and a thread for each connection to it."""

import ctypes
import os
import select
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import filelock

from infer_cli.devices.service import wire
from infer_cli.devices.service.wire import Channel, ChannelError, Message
from infer_cli.errors import DeviceError, Error
from infer_cli.server.host import Host, Reply, Session
from infer_cli.support.notes import collecting

_SECONDS_TO_GREET = 10
_QUIET_SECONDS = 1.0


@contextmanager
def listening(path: str) -> Iterator[socket.socket]:
    """Listen at `path`, which only this user can reach, unless another service does."""
    try:
        _make_private_folder(os.path.dirname(path))
        with (
            filelock.FileLock(f"{path}.lock", timeout=0, mode=0o600),
            socket.socket(socket.AF_UNIX) as listener,
            wire.short_name(path) as name,
        ):
            _remove_stale_socket(path, name)
            before = os.umask(0o177)
            try:
                listener.bind(name)
            finally:
                os.umask(before)
            try:
                listener.listen(socket.SOMAXCONN)
                yield listener
            finally:
                with suppress(OSError):
                    os.unlink(path)
    except filelock.Timeout:
        raise _in_use(path) from None
    except OSError as error:
        raise Error(f"cannot listen at {path}: {error.strerror or error}") from error


def _in_use(path: str) -> Error:
    return Error(f"something is already listening at {path}", hint="stop it, or choose --socket")


def _make_private_folder(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        message = f"other users can write to {folder}, and so could replace a socket there"
        hint = "name a socket in a folder of your own; one that is missing will be made"
        raise Error(message, hint=hint)


def _remove_stale_socket(path: str, name: str) -> None:
    """Remove the socket of a service that died, and nothing else."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise Error(f"{path} is there already, and is not a socket", hint="choose another name")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(name) == 0:
            raise _in_use(path)
    os.unlink(path)


def _return_freed_memory() -> None:
    """Have glibc give back the freed memory that it keeps in each thread's arena."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class Server:
    """Accepts connections, and answers their requests. `log` is given unexpected errors."""

    def __init__(self, host: Host, log: Callable[[str], None]) -> None:
        self._host, self._log = host, log
        self._changed = threading.Condition()
        self._sessions: dict[str, Session] = {}
        self._under_way = 0
        self._last_heard = time.monotonic()
        self._closed = False

    def accept_until(self, listener: socket.socket, stop: int) -> None:
        """Serve until the descriptor `stop` can be read."""
        listener.setblocking(False)
        while stop not in select.select([listener.fileno(), stop], [], [])[0]:
            try:
                connection, _ = listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
            except (OSError, RuntimeError):  # Out of descriptors or threads, until some end.
                time.sleep(0.05)

    def drain(self, seconds: float) -> None:
        """Serve the remaining clients for up to `seconds`, or until they fall quiet, then stop."""
        end = time.monotonic() + seconds
        with self._changed:
            while self._sessions and (now := time.monotonic()) < end:
                if not self._under_way and now - self._last_heard > _QUIET_SECONDS:
                    break
                self._changed.wait(0.1)
            self._closed = True
            self._changed.wait_for(lambda: not self._under_way)

    def _serve(self, connection: socket.socket) -> None:
        channel = Channel(connection)
        try:
            if wire.is_same_user(connection):
                with self._session(channel) as session:
                    while self._answer(channel, session):
                        pass
        except ChannelError as error:
            with suppress(ChannelError):
                channel.send(wire.pack_error(DeviceError(str(error), "disconnected")))
        finally:
            channel.close()
            if not self._sessions:
                _return_freed_memory()

    @contextmanager
    def _session(self, channel: Channel) -> Iterator[Session]:
        hello, _ = channel.receive(_SECONDS_TO_GREET)
        if (version := hello.get("version")) != wire.VERSION or hello.get("op") != "hello":
            raise ChannelError(f"it speaks version {wire.VERSION} of the protocol, not {version}")
        with self._changed:
            if hello.get("joining") and str(hello.get("session")) not in self._sessions:
                raise ChannelError("it has been restarted")
            session = self._sessions.setdefault(name := str(hello.get("session")), Session())
            session.connections += 1
        try:
            channel.send({"version": wire.VERSION, **self._host.hello()})
            yield session
        finally:
            with self._changed:
                session.connections -= 1
                if not session.connections:
                    del self._sessions[name]
                self._changed.notify_all()

    def _answer(self, channel: Channel, session: Session) -> bool:
        request, blocks = channel.receive()
        with self._changed:
            if self._closed:
                return False
            self._under_way += 1
        try:
            with collecting() as notes:
                reply, results = self._work(session, request, blocks)
            try:
                channel.send(reply | {"notes": notes} if notes else reply, results)
            except DeviceError as error:
                channel.send(wire.pack_error(error))
        finally:
            with self._changed:
                self._under_way -= 1
                self._last_heard = time.monotonic()
                if self._closed:
                    self._changed.notify_all()
        return True

    def _work(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        try:
            return self._host.operations[request["op"]](session, request, blocks)
        except Error as error:
            return wire.pack_error(error), []
        except MemoryError:
            return wire.pack_error(DeviceError("the service is out of memory", "out_of_memory")), []
        except Exception as error:  # A bad request or a driver's bug; neither may end the service.
            cause = f"{type(error).__name__}: {error}"
            self._log(message := f"the service could not do {request.get('op')}: {cause}")
            return wire.pack_error(DeviceError(message)), []
