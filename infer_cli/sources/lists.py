"""Reading a list of paths as it arrives."""

import codecs
import os
import select
import stat
import sys
from collections.abc import Iterator

from infer_cli.errors import Error
from infer_cli.sources.file import STDIN

_LONGEST_ENTRY = 1 << 20


class PathList:
    """A file that lists paths, or stdin."""

    def __init__(self, name: str, nul_separated: bool) -> None:
        self.name, self._separator = name, "\0" if nul_separated else "\n"

    def can_reopen(self) -> bool:
        return self.name != STDIN and os.path.isfile(self.name)

    def __iter__(self) -> Iterator[str | None]:
        """Yield each path, and None before any read that would have to wait."""
        name, is_stdin = self.name, self.name == STDIN
        try:
            with open(0 if is_stdin else name, "rb", buffering=0, closefd=not is_stdin) as file:
                yield from self._entries(file.fileno())
        except OSError as error:
            raise Error(f"cannot read the list {name}: {error.strerror}") from error

    def _entries(self, descriptor: int) -> Iterator[str | None]:
        name, separator = self.name, self._separator
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        decoder, rest, data = None, "", b"start"
        while data:
            if not regular and (os.name == "nt" or not select.select([descriptor], [], [], 0)[0]):
                yield None
            data = os.read(descriptor, 1 << 16)
            decoder = decoder or _decoder_for(data)
            *entries, rest = (rest + decoder.decode(data, not data)).split(separator)
            if separator != "\0" and any("\0" in entry for entry in (*entries, rest)):
                raise Error(f"the list {name} holds NUL bytes", hint="add -0")
            if separator == "\0" and not data and rest.endswith("\n"):
                raise Error(f"the list {name} ends in a newline, not a NUL", hint="drop -0")
            if len(rest) > _LONGEST_ENTRY:
                raise Error(f"{name} is not a list of paths", hint="check -0")
            for entry in entries if data else (*entries, rest):
                if entry := entry.removesuffix("\r") if separator == "\n" else entry:
                    yield entry


def _decoder_for(start: bytes) -> codecs.IncrementalDecoder:
    """Decode names as the file system does, unless a byte order mark says otherwise."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    encoding = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else sys.getfilesystemencoding()
    return codecs.getincrementaldecoder(encoding)("surrogateescape")
