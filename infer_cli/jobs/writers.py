"""The four ways to write a record. docs/formats.md describes each, with its escaping."""

import base64
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_cli.errors import Error
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.text import UNSAFE, as_bytes, escaped, hex_escape

_UNSAFE = re.compile(f"[{UNSAFE}]")
# CSV can quote tabs and newlines. A backslash needs escaping only where it would read as an escape.
_UNSAFE_IN_CSV = re.compile(rf"(?![\t\n])[{UNSAFE}]|\\(?=x[0-9a-f]{{2}})")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n", "'")
_WIDEST_LABEL = 32
_BY_ENDING = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".txt": "text", ".tsv": "text"}


@dataclass(frozen=True)
class Format:
    record: Callable[[Result], str]
    """Whole lines, or nothing."""
    header: str = ""


def choose_format(name: str, top_k: int, marks_unsure: bool = False) -> Format:
    if name == "csv":
        more = [f",index_{n},label_{n},score_{n}" for n in range(2, top_k + 1)]
        header = "".join(["path,index,label,score,error", *more, ",unsure" * marks_unsure, "\n"])
        return Format(lambda result: _csv(result, top_k, marks_unsure), header)
    if name == "jsonl":
        return Format(lambda result: _jsonl(result, marks_unsure))
    return Format(_tab_separated if name == "text" else _mindspore)


def format_for(output: Path | None, name: str | None) -> str:
    """The format that was asked for, or the one that the file's ending implies."""
    if name := name or (_BY_ENDING.get(output.suffix.lower()) if output else "text"):
        return name
    raise Error(
        f"cannot tell the format from the name {output}",
        hint=f"end it in {', '.join(_BY_ENDING)}, or give --format",
    )


def to_json(value: object, indent: int | None = None) -> str:
    """JSON that is valid UTF-8 and harmless on a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)
    return _UNSAFE.sub(lambda match: match[0] if match[0] == "\n" else _json_escape(match), text)


def _json_escape(match: re.Match[str]) -> str:
    if "\ud800" <= match[0] <= "\udfff":  # A byte that was not UTF-8: many parsers refuse these.
        return hex_escape(match).replace("\\", "\\\\")
    return f"\\u{ord(match[0]):04x}"


def _rounded(score: float | None) -> float | None:
    return None if score is None else float(f"{score:.6g}")


def _jsonl(result: Result, marks_unsure: bool) -> str:
    record: dict[str, Any] = {"path": result.path}
    if not result.path.isascii() and re.search("[\ud800-\udfff]", result.path):
        record["path_bytes"] = base64.b64encode(as_bytes(result.path)).decode()
    if result.error is None:
        top = [{"index": p.index, "label": p.label, "score": _rounded(p.score)} for p in result.top]
        record |= {**top[0], "top": top, **({"unsure": result.unsure} if marks_unsure else {})}
    else:
        record |= {"error": result.error, "error_kind": result.error_kind}
    return to_json(record) + "\n"


def _cell(text: str) -> str:
    text = _UNSAFE_IN_CSV.sub(hex_escape, text)
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and text != "-":
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;\t\n]', text) else text


def from_cell(cell: str) -> str:
    """Undo the escaping of a CSV cell."""
    data = as_bytes(cell.removeprefix("'"))
    data = re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), data)
    return data.decode(errors="surrogateescape")


def _csv(result: Result, top_k: int, marks_unsure: bool) -> str:
    ranks = [
        f"{p.index},{_cell(p.label)},{'' if p.score is None else _rounded(p.score)}"
        for p in result.top
    ]
    first, *rest = ranks + [",,"] * (top_k - len(ranks))
    rest += [str(result.unsure).lower() if result.top else ""] * marks_unsure
    return ",".join([_cell(result.path), first, _cell(result.error or ""), *rest]) + "\n"


def _score(prediction: Prediction) -> str:
    return "" if prediction.score is None else f"{prediction.score:.4f}"


def _tab_separated(result: Result) -> str:
    path, end = escaped(result.path), "\tunsure\n" if result.unsure else "\n"
    return "".join(f"{path}\t{p.index}\t{escaped(p.label)}\t{_score(p)}{end}" for p in result.top)


def _mindspore(result: Result) -> str:
    return f"Image: {escaped(result.path)} infer result: {result.index}\n" if result.top else ""


def aligned(paths: Iterable[str], labels: Sequence[str], classes: int) -> Format:
    """Text in columns for a terminal, sized from the first paths and widened as needed."""
    path_width = max((_width(escaped(path)) for path in paths), default=0)
    index_width = len(str(classes - 1))
    label_width = min(_WIDEST_LABEL, max(map(_width, labels), default=index_width))

    def record(result: Result) -> str:
        nonlocal path_width
        path = escaped(result.path)
        path_width = max(path_width, _width(path))
        return "".join(
            f"{_padded('' if rank else path, path_width)}  {p.index:>{index_width}}  "
            f"{_padded(escaped(p.label), label_width)}  {_score(p)}"
            f"{'  unsure' if result.unsure and not rank else ''}\n"
            for rank, p in enumerate(result.top)
        )

    return Format(record)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return wide + sum(not unicodedata.combining(letter) for letter in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))
