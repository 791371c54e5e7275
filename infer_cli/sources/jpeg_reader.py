"""Reading many JPEG files, and their headers, in a small helper process.

At 20,000 files a second, threads spend most of their time handing the GIL to each other around
system calls. With the helper, a whole batch costs the caller two calls. It runs this file as a
script, without site-packages, and puts the files in memory that both processes share.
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

BUFFER_BYTES = 64 << 20
_LARGEST_FILE = 16 << 20


class JpegReader:
    """One helper process and its buffer. Only one thread may use it at a time."""

    def __init__(self) -> None:
        import subprocess

        region = os.memfd_create("infer-cli")
        try:
            os.ftruncate(region, BUFFER_BYTES)
            self.memory = memoryview(mmap.mmap(region, BUFFER_BYTES))
            self._child = subprocess.Popen(
                [sys.executable, "-S", "-E", __file__, str(region)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[region],
                process_group=0,  # It ends when its input does, and not on Ctrl-C.
            )
        finally:
            os.close(region)

    def read(self, paths: Sequence[str]) -> "list[tuple[int, int, Header] | None]":
        """Read as many of the files as fit in `memory`, which the next call overwrites.

        An entry has a file's offset there and its length. It is None for anything but a regular
        file with a JPEG that the GPU can decode.
        """
        requests, replies = self._child.stdin, self._child.stdout
        assert requests and replies
        try:
            requests.write(marshal.dumps((os.getcwd(), list(paths))))
            requests.flush()
            fields, entries = marshal.loads(replies.read(int.from_bytes(replies.read(8))))
        except (OSError, EOFError, ValueError):  # It was killed. The caller reads them itself.
            return [None] * len(paths)
        headers = [*map(Header._make, fields)]
        return [entry and (entry[0], entry[1], headers[entry[2]]) for entry in entries]

    def close(self) -> None:
        self._child.kill()
        with suppress(OSError, ValueError):
            self._child.communicate()


def _serve(memory: mmap.mmap) -> None:
    while True:
        folder, paths = marshal.load(sys.stdin.buffer)
        os.chdir(folder)
        entries: list[object] = []
        headers: dict[Header, int] = {}  # Many files have the same one, which is sent only once.
        end = 0
        for path in paths:
            if end > BUFFER_BYTES - _LARGEST_FILE:
                break
            if header := read_header(data := _read(path)):
                start, end = end, end + len(data)
                memory[start:end] = data
                entries.append((start, len(data), headers.setdefault(header, len(headers))))
            else:
                entries.append(None)
        answer = marshal.dumps(([*map(tuple, headers)], entries))
        sys.stdout.buffer.write(len(answer).to_bytes(8) + answer)
        sys.stdout.buffer.flush()


def _read(path: str) -> bytes:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        # Such names as /dev/stdin mean other files in this process.
        per_process = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_FILE and not per_process:
            with open(path, "rb", buffering=0) as file:
                return file.read(status.st_size)
    return b""


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), BUFFER_BYTES))
