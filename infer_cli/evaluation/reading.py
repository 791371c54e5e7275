"""Reading a truth file or a baseline as text."""

from pathlib import Path

from infer_cli.errors import Error
from infer_cli.support import text


def read_text(path: Path, what: str, encoding: str | None) -> str:
    data = text.read_file(path, what)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Error(f"{path} is a workbook or an archive", hint="save it as CSV")
    return text.tidied(text.decode(data, path, encoding))
