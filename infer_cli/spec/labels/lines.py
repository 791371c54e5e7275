"""Label files with a class on each line, perhaps numbered, and perhaps under a heading."""

import re
from collections.abc import Sequence

from infer_cli.spec.labels.tables import DELIMITERS, NAME_TITLE, Names, counts_up, split_cells
from infer_cli.support.notes import note

_PUNCTUATION = r"\s*[:,;=|\t：，、]\s*|\s+[-–]\s+"
_NUMBER_FIRST = re.compile(
    rf"[(\[]?(?P<number>\d+)(?:[)\]]?(?P<mark>{_PUNCTUATION})|[.)\]]?\s+)(?P<name>\S.*)"
)
_NUMBER_LAST = re.compile(rf"(?P<name>.*?\S)(?:(?P<mark>{_PUNCTUATION})|\s+)(?P<number>\d+)[,;]*")
_COMMENT = re.compile(r"(#+|//)\s+\S|sep=.$")
_OTHER_TITLES = re.compile(
    r"classes|categories|klassen?|classe|clases?|etiquetas?|класс|类别|标签|クラス|ラベル"
)
_MOST_HEADING_LINES = 3


def without_comments(lines: list[str]) -> list[str]:
    """Drop comments. If no line is plainly one, `#` and `#1` are names."""
    if not any(map(_COMMENT.match, lines)):
        return lines
    return [line for line in lines if not line.startswith(("#", "//", "sep="))] or lines


def from_lines(lines: list[str], origin: str) -> Names:
    """Read numbered lines, one line of names, or a name on each line. None of them is blank."""
    for start in range(min(len(lines) - 1, _MOST_HEADING_LINES + 1)):
        if numbered := _numbered(lines[:start], lines[start:], origin):
            return numbered
    if len(lines) == 1 and (delimiter := next((d for d in DELIMITERS if d in lines[0]), None)):
        return [cell for cell in split_cells(lines, delimiter)[0] if cell]
    names = [unquoted(line) for line in lines]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        if len(names) > 1 and all((m := pattern.fullmatch(n)) and _is_cell(m) for n in names):
            doubt = f"the numbers in {origin} do not count up from 0 or 1"
            note(f"{doubt}, so they stay in the labels, as in {names[0]!r}")
            break
    return names[1:] if len(names) > 1 and _is_title(names[0]) else names


def unquoted(name: str) -> str:
    """Undo what a spreadsheet adds: empty cells at the end, and quotes."""
    name = name.rstrip(",;\t ")
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"|\'([^\']*)\'', name):
        return quoted[2] if quoted[1] is None else quoted[1].replace('""', '"')
    return name


def _is_title(line: str) -> bool:
    title = line.lower().rstrip(":")
    return bool(NAME_TITLE.fullmatch(title) or _OTHER_TITLES.fullmatch(title))


def _is_cell(match: re.Match[str]) -> bool:
    """Whether a number is set off as a table's cell is. That of `16:9` or `1,5 kg` is not."""
    is_delimited = bool(set(match["mark"] or "") & set(DELIMITERS))
    touching = match["name"][0 if match.start("name") else -1]
    return is_delimited and not touching.isdecimal()


def _numbered(heading: Sequence[str], lines: Sequence[str], origin: str) -> dict[int, str] | None:
    """Return the names by number, if each line starts or ends with its class's number."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        if not pattern.fullmatch(lines[-1]) or any(map(pattern.fullmatch, heading)):
            continue
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        names = {int(match["number"]): unquoted(match["name"]) for match in matches}
        if len(names) != len(lines):
            continue
        is_marked = all(match["mark"] for match in matches)
        # Words may well start or end with 1, 2, 3, as in "fist, 1 finger, 2 fingers".
        is_plain_count = 0 not in names and not is_marked
        if heading and is_plain_count and not _is_title(heading[-1].split()[-1]):
            continue
        if pattern is _NUMBER_FIRST:
            has_gap = min(names) == 0 and max(names) < len(names) + 2  # It is reported later.
            if counts_up([*names]) or has_gap:
                return names
        # In "Grade 0, Grade 1", the number is what tells the classes apart.
        elif counts_up([*names]) and (is_marked or len({*names.values()}) > 0.9 * len(names)):
            if is_plain_count:
                note(f"the number in {lines[0]!r} of {origin} is taken as its class's, from 1")
            return names
    return None
