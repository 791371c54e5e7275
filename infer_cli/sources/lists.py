"""Reading a list of paths as it arrives."""

import codecs
import os
import re
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from infer_cli.errors import Error
from infer_cli.sources.file import STDIN, is_present

_LONGEST_ENTRY = 1 << 20
_SECONDS_BETWEEN_WAKES = 0.5
_LONGEST_PATH = 1 << 15
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
}
_PADDING = re.compile(r"^[\s\ufeff]+|[\s\x1a]+$")


class PathList:
    """A file that lists paths, or stdin. Without an `encoding`, its bytes are the files' names."""

    def __init__(self, name: str, nul_separated: bool, encoding: str | None = None) -> None:
        self.name, self._separator = name, "\0" if nul_separated else "\n"
        self._encoding = encoding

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
        except UnicodeError as error:
            hint = "name its encoding with --encoding"
            raise Error(f"cannot decode the list {name}: {error}", hint=hint) from None

    def _entries(self, descriptor: int) -> Iterator[str | None]:
        name, separator = self.name, self._separator
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        decoder, rest, data = None, "", b"start"
        while data:
            if not regular and (os.name == "nt" or not select.select([descriptor], [], [], 0)[0]):
                yield None
                _wait_for(descriptor)
            data = os.read(descriptor, 1 << 16)
            decoder = decoder or _decoder_for(data, self._encoding)
            *entries, rest = (rest + decoder.decode(data, not data)).split(separator)
            if separator != "\0" and any("\0" in entry for entry in (*entries, rest)):
                hint = "add -0, or for UTF-16 without a byte order mark --encoding utf-16-le"
                raise Error(f"the list {name} holds NUL bytes", hint=hint)
            if separator == "\0" and not data and rest.endswith("\n"):
                raise Error(f"the list {name} ends in a newline, not a NUL", hint="drop -0")
            if separator != "\0" and len(rest) > _LONGEST_PATH:  # Its lines may end in CR alone.
                lines, _, rest = rest.rpartition("\r")
                entries.append(lines)
            if len(rest) > _LONGEST_ENTRY:
                raise Error(f"{name} is not a list of paths", hint="check -0")
            for entry in entries if data else (*entries, rest):
                paths = [entry] if separator == "\0" else _paths_in(entry.removesuffix("\r"))
                yield from map(self._as_on_disk, filter(None, paths))

    def _as_on_disk(self, path: str) -> str:
        """Undo `encoding` where only the list's own bytes name a file: it may be for the labels."""
        if self._encoding and not path.isascii() and not is_present(path):
            with suppress(UnicodeError):
                if is_present(raw := os.fsdecode(path.encode(self._encoding, "surrogateescape"))):
                    return raw
        return path


def _paths_in(line: str) -> list[str]:
    """Split a line at CRs, and drop padding and quotes, unless a file has exactly that name."""
    paths = [re.sub(r'^"(.*)"$', r"\1", _PADDING.sub("", part)) for part in line.split("\r")]
    return [line] if paths == [line] or is_present(line) else paths


def _wait_for(descriptor: int) -> None:
    """Wake now and then, or a signal that came just before the wait would never be handled."""
    while os.name != "nt" and not select.select([descriptor], [], [], _SECONDS_BETWEEN_WAKES)[0]:
        pass


def _decoder_for(start: bytes, encoding: str | None) -> codecs.IncrementalDecoder:
    """A byte order mark decides, then `encoding`, and last the file system's own encoding."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    encoding = next(marked, encoding or sys.getfilesystemencoding())
    # A stray byte at the end of UTF-16 or UTF-32 cannot be escaped.
    errors = "replace" if encoding in ("utf-16", "utf-32") else "surrogateescape"
    return codecs.getincrementaldecoder(encoding)(errors)
