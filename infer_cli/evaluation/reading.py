"""Reading a truth file or a baseline as text."""

import re
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.support import text


def read_text(path: Path, what: str, encoding: str | None) -> str:
    data = text.read_file(path, what)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Error(f"{path} is a workbook or an archive", hint="save it as CSV")
    # These files repeat a few classes many times, and chardet rules out Chinese and Japanese for
    # text of so little variety. So it is shown each word once, unless NULs mean UTF-16 or UTF-32.
    words = (word for word in re.findall(rb"[\x40-\xff]+", data) if not word.isascii())
    sample = None if b"\0" in data else b"\n".join(dict.fromkeys(words)) + b"\n"
    return text.tidied(text.decode(data, path, encoding, sample))
