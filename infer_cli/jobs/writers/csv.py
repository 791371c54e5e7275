"""Records as CSV, in which no cell can act as a spreadsheet formula."""

import re

from infer_cli.jobs.writers.writer import Writer, rounded
from infer_cli.spec.results import Result
from infer_cli.support.text import UNSAFE, as_bytes, hex_escape

# CSV can quote tabs and newlines. A backslash needs escaping only where it would read as an escape.
_TO_ESCAPE = re.compile(rf"(?![\t\n])[{UNSAFE}]|\\(?=x[0-9a-f]{{2}})")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n", "'")


class CsvWriter(Writer):
    def header(self) -> str:
        more = "".join(f",index_{n},label_{n},score_{n}" for n in range(2, self.top_k + 1))
        return f"path,index,label,score,error{more}{',unsure' if self.marks_unsure else ''}\n"

    def record(self, result: Result) -> str:
        ranks = [
            f"{p.index},{_to_cell(p.label)},{'' if p.score is None else rounded(p.score)}"
            for p in result.top
        ]
        first, *rest = ranks + [",,"] * (self.top_k - len(ranks))
        if self.marks_unsure:
            rest.append(str(result.unsure).lower() if result.top else "")
        return ",".join([_to_cell(result.path), first, _to_cell(result.error or ""), *rest]) + "\n"


def _to_cell(text: str) -> str:
    text = _TO_ESCAPE.sub(hex_escape, text)
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and text != "-":
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;\t\n]', text) else text


def from_cell(cell: str) -> str:
    """Undo the escaping of a cell that a CSV reader has unquoted."""
    data = as_bytes(cell.removeprefix("'"))
    data = re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), data)
    return data.decode(errors="surrogateescape")
