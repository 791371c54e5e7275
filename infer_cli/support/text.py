"""Reading text files, and escaping users' text so that it cannot act on a terminal."""

import codecs
import json
import re
from collections.abc import Sequence
from pathlib import Path

from infer_cli.errors import Error

# Control characters, line separators, direction overrides, and bytes that were not UTF-8.
UNSAFE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"

_UNSAFE = re.compile(f"[{UNSAFE}]")
_SHORT_ESCAPES = {"\t": "\\t", "\n": "\\n", "\r": "\\r"}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def as_bytes(text: str) -> bytes:
    """Encode as UTF-8, restoring any bytes of a file name that could not be decoded."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def hex_escape(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in as_bytes(match[0]))


def printable(text: str) -> str:
    """Escape control characters, so that the text is one harmless line in a message."""
    return _UNSAFE.sub(lambda match: _SHORT_ESCAPES.get(match[0]) or hex_escape(match), text)


def escaped(text: str) -> str:
    """Escape as `printable` does, and backslashes too, so that a record can be unescaped."""
    return printable(text.replace("\\", "\\\\"))


def to_json(value: object, indent: int | None = None) -> str:
    """Return JSON and a newline. The text is valid UTF-8, and harmless on a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)
    return _UNSAFE.sub(_json_escape, text) + "\n"


def _json_escape(match: re.Match[str]) -> str:
    if "\ud800" <= match[0] <= "\udfff":  # A byte that was not UTF-8: many parsers refuse these.
        return hex_escape(match).replace("\\", "\\\\")
    return "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}"


def shared_ending(a: Sequence[object], b: Sequence[object]) -> int:
    """Count the items at the end of two sequences that are the same."""
    pairs = enumerate(zip(reversed(a), reversed(b)))
    return next((count for count, (x, y) in pairs if x != y), min(len(a), len(b)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read the {what} {path}: {error.strerror}") from error


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and failing those GBK or Windows' Latin-1."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    # Without a mark, UTF-16 shows by a NUL in every line break.
    if data.count(0) >= max(2, data.count(b"\n")) and len(data) % 2 == 0:
        little = data[1::2].count(0) >= data[::2].count(0)
        return data.decode("utf-16-le" if little else "utf-16-be", errors="replace")
    data = data.replace(b"\0", b"")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    # Nearly every Chinese character in GBK is two high bytes; accented letters mostly stand alone.
    runs = re.findall(rb"[\x80-\xff]+", data)
    if sum(len(run) for run in runs if len(run) > 1) > 2 * sum(len(run) == 1 for run in runs):
        try:
            return data.decode("gb18030")
        except UnicodeDecodeError:
            pass
    return data.decode("cp1252", errors="replace")
