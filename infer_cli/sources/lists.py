"""Reading a list of paths as it arrives."""

import codecs
import os
import select
import stat
import sys
from collections.abc import Iterator

from infer_cli.errors import Error
from infer_cli.sources.finder import STDIN

_LONGEST_ENTRY = 1 << 20


def listed_paths(name: str, separator: str) -> Iterator[str | None]:
    """Yield each path, and None before any read that would have to wait."""
    try:
        with open(0 if name == STDIN else name, "rb", buffering=0, closefd=name != STDIN) as file:
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            decoder, rest, data = None, "", b"start"
            while data:
                if not regular and (os.name == "nt" or not select.select([file], [], [], 0)[0]):
                    yield None
                data = os.read(file.fileno(), 1 << 16)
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
    except OSError as error:
        raise Error(f"cannot read the list {name}: {error.strerror}") from error


def _decoder_for(start: bytes) -> codecs.IncrementalDecoder:
    """Names are the file system's bytes, unless the list has a mark, as PowerShell's have."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    encoding = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else sys.getfilesystemencoding()
    return codecs.getincrementaldecoder(encoding)("surrogateescape")
