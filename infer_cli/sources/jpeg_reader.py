"""Reading files, and their headers, in a small process beside this one.

At 20,000 files a second, threads that give up Python's lock for each system call spend their time
handing it to each other. This way a whole batch costs the caller two calls.
"""

import marshal
import mmap
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from infer_cli.sources.jpeg_header import Header, read_header
else:
    from jpeg_header import read_header

ROOM = 64 << 20
LARGEST_FILE = 16 << 20

Fetched = tuple[memoryview, "Header"]


class Fetcher:
    """For one thread at a time."""

    def __init__(self) -> None:
        import subprocess

        region = os.memfd_create("infer-cli")
        try:
            os.ftruncate(region, ROOM)
            self.memory = memoryview(mmap.mmap(region, ROOM))
            self._child = subprocess.Popen(
                [sys.executable, "-S", "-E", __file__, str(region)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[region],
                start_new_session=True,  # It ends when its input does, and not on Ctrl-C.
            )
        finally:
            os.close(region)

    def fetch(self, paths: Sequence[str]) -> list[Fetched | None]:
        """As many of them as there is room for, valid until the next call.

        None is for anything but a regular file that the GPU can decode.
        """
        asking, answering = self._child.stdin, self._child.stdout
        assert asking and answering
        try:
            asking.write(marshal.dumps((os.getcwd(), list(paths))))
            asking.flush()
            found = marshal.loads(answering.read(int.from_bytes(answering.read(8))))
        except (OSError, EOFError, ValueError):  # It has been killed. Reading here is only slower.
            return [None] * len(paths)
        memory = self.memory
        return [entry and (memory[entry[0] : entry[1]], Header._make(entry[2])) for entry in found]

    def close(self) -> None:
        self._child.kill()
        with suppress(OSError, ValueError):
            self._child.communicate()


def _serve(memory: mmap.mmap) -> None:
    while True:
        folder, paths = marshal.load(sys.stdin.buffer)
        os.chdir(folder)
        found: list[object] = []
        profiles: dict[object, object] = {}  # What is the same object is sent only once.
        end = 0
        for path in paths:
            if end > ROOM - LARGEST_FILE:
                break
            if header := read_header(data := _read(path)):
                start, end = end, end + len(data)
                memory[start:end] = data
                profile = profiles.setdefault(header.profile, header.profile)
                found.append((start, end, (*header[:-1], profile)))
            else:
                found.append(None)
        answer = marshal.dumps(found)
        sys.stdout.buffer.write(len(answer).to_bytes(8) + answer)
        sys.stdout.buffer.flush()


def _read(path: str) -> bytes:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        # Such names as /dev/stdin mean other files in this process.
        ours = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        if stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST_FILE and not ours:
            with open(path, "rb", buffering=0) as file:
                return file.read(found.st_size)
    return b""


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), ROOM))
