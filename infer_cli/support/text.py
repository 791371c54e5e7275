"""Reading text files, and escaping users' text so that it cannot act on a terminal."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.support.notes import note

# Control characters, line separators, direction overrides, and bytes that were not UTF-8.
UNSAFE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"

_UNSAFE = re.compile(f"[{UNSAFE}]")
_SHORT_ESCAPES = {"\t": "\\t", "\n": "\\n", "\r": "\\r"}
# What chardet chooses from. Any other would take short Western or GBK lists for its own: with
# cp1250 "piñata" reads "pińata", with cp874 or cp949 "猫 狗 鸟" turns Thai or Korean, and with
# cp1256 "猪" turns Arabic.
_GUESSED_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"),
    *("utf-32-be", "cp1252", "gb18030", "cp932", "cp1251", "cp1253", "cp1255"),
)
# A word that is not all ASCII. In GBK and Shift JIS, a character's second byte can be an ASCII one.
_NON_ASCII_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*(?:[\x80-\xff][0-9@-\xff]?[A-Za-z]*)+")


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
    if text.isprintable():
        return text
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


def decode(data: bytes, path: Path, encoding: str | None) -> str:
    """Decode a file as chardet says.

    `encoding` is the value of `--encoding`. That one option covers all of a run's files, so it
    replaces only the guess for a file that is not Unicode.
    """
    if data.isascii() and b"\0" not in data:  # Spares most runs the 0.1 s that chardet takes.
        return data.decode()
    guess = _guess_encoding(data)
    is_unicode = guess is not None and guess.startswith(("ascii", "utf"))
    chosen = (guess if is_unicode else encoding or guess) or "utf-8"
    if guess and not is_unicode and not encoding:
        note(f"{path} is not Unicode, and is read as {guess}; choose another with --encoding")
    elif is_unicode and encoding and "utf" not in encoding.lower():
        note(f"{path} is Unicode, so --encoding {encoding} does not apply to it")
    try:
        return data.decode(chosen)
    except UnicodeError as error:
        hint = "save it as UTF-8, or name its encoding with --encoding"
        raise Error(f"{path} is not text in {chosen}: {error}", hint=hint) from None


def _guess_encoding(data: bytes) -> str | None:
    import chardet

    # chardet expects prose, and rules out GBK for a file that repeats a few characters. So it gets
    # each word once. UTF-16 and UTF-32 stay whole, since it knows them by where their NULs lie.
    words = data if b"\0" in data else b"\n".join(dict.fromkeys(_NON_ASCII_WORD.findall(data)))
    guesses = chardet.detect_all(
        words,
        ignore_threshold=True,
        max_bytes=len(words),
        include_encodings=_GUESSED_ENCODINGS,
        compat_names=False,
    )
    # When a word such as "café" looks Irish to it, chardet ranks any other code page level with
    # cp1252, and puts that one first.
    return max(guesses, key=lambda g: (g["confidence"], g["encoding"] == "cp1252"))["encoding"]


def tidied(content: str) -> str:
    """End every line with LF, and drop what saving or pasting adds.

    That is byte order marks, NULs, DOS's end-of-file mark, and a Markdown fence around it all.
    """
    content = re.sub(r"\r\n?", "\n", re.sub("[\0\ufeff]", "", content)).rstrip("\x1a")
    fenced = re.fullmatch(r"(?s)```\w*(\n.*\n)```\s*", content)
    return fenced[1] if fenced else content  # Each line keeps its number.
