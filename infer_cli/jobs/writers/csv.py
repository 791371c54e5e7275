"""Records as CSV, in which no cell can act as a spreadsheet formula."""

import re

from infer_cli.jobs.writers.writer import Writer, rounded
from infer_cli.spec.results import Result
from infer_cli.support.text import UNSAFE, as_bytes, hex_escape

LIST_SEPARATOR = ";"

# CSV can quote tabs and newlines. A backslash needs escaping only where it would read as an escape.
_TO_ESCAPE = re.compile(rf"(?![\t\n])[{UNSAFE}]|\\(?=x[0-9a-f]{{2}})")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n", "'")


class CsvWriter(Writer):
    def header(self) -> str:
        more = "".join(f",index_{n},label_{n},score_{n}" for n in range(2, self.top_k + 1))
        more += ",unsure" if self.marks_unsure else ""
        more += ",labels" if self.is_multi_label else ""
        return ",".join([f"path,index,label,score,error{more}", *self.known_fields("")]) + "\n"

    def record(self, result: Result) -> str:
        ranks = [
            f"{p.index},{_to_cell(p.label)},{'' if p.score is None else rounded(p.score)}"
            for p in result.top[: self.top_k]
        ]
        first, *rest = ranks + [",,"] * (self.top_k - len(ranks))
        if self.marks_unsure:
            rest.append(str(result.unsure).lower() if result.top else "")
        if self.is_multi_label:
            rest.append(_to_cell([p.label for p in result.top]))
        rest += map(_to_cell, self.known_fields(result.path).values())
        return ",".join([_to_cell(result.path), first, _to_cell(result.error or ""), *rest]) + "\n"


def _to_cell(value: str | int | list[str] | None) -> str:
    if isinstance(value, list):
        names = (_TO_ESCAPE.sub(hex_escape, name) for name in value)
        text = LIST_SEPARATOR.join(re.sub(LIST_SEPARATOR, hex_escape, name) for name in names)
    else:
        text = "" if value is None else _TO_ESCAPE.sub(hex_escape, str(value))
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and text != "-":
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;\t\n]', text) else text


def from_cell(cell: str) -> str:
    """Undo the escaping of a cell that a CSV reader has unquoted."""
    return unescaped(cell.removeprefix("'"))


def from_list_cell(cell: str) -> list[str]:
    return [*map(unescaped, filter(None, cell.removeprefix("'").split(LIST_SEPARATOR)))]


def unescaped(text: str) -> str:
    """Turn each `\\xNN` back into its byte."""
    data = as_bytes(text)
    data = re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), data)
    return data.decode(errors="surrogateescape")
