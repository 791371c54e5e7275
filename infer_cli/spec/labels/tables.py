"""Label files that are tables: CSV or TSV, usually with a header, and perhaps under a title."""

import csv
import re
from collections.abc import Sequence

from infer_cli.support.notes import note

DELIMITERS = "\t;,"
NAME_TITLE = re.compile(r"(class|label|category|display)?[ _]?(name|label)s?|class|category")

# Titles of the column that numbers the classes, the likeliest first.
_INDEX_TITLES = (
    re.compile(r"(class|label)[ _]?(index|idx)"),
    re.compile(r"index|idx"),
    re.compile(r"(class|label|category)[ _]?(index|idx|id|number|no\.?|#)|id"),
    re.compile(r"label|class"),
    re.compile(r"number|no\.?|nr\.?|#|"),
)
_MOST_TITLE_ROWS = 3

Rows = list[list[str]]
Names = Sequence[str] | dict[int, str]  # In order, or by index.


def split_cells(lines: Sequence[str], delimiter: str) -> Rows:
    """Split each line alone, so that a stray quote cannot swallow the lines after it."""

    def cells(line: str) -> list[str]:
        if '"' not in line:
            return line.split(delimiter)
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))

    try:
        return [[cell.strip() for cell in cells(line)] for line in lines]
    except csv.Error:
        return [[line] for line in lines]


def counts_up(numbers: Sequence[int]) -> bool:
    """Whether these are the numbers from 0 or from 1, each once, in any order."""
    return any(sorted(numbers) == list(range(first, first + len(numbers))) for first in (0, 1))


def from_table(lines: Sequence[str], origin: str) -> Names | None:
    """Return the names, or None if the lines are no table."""
    delimiters = [d for d in DELIMITERS if any(d in line for line in lines)]
    tables = {d: [row for row in split_cells(lines, d) if any(row)] for d in delimiters}
    for delimiter, rows in tables.items():
        for start in range(1, min(len(rows), _MOST_TITLE_ROWS + 2)):
            if names := _by_titles(rows[start - 1], rows[start:], delimiter, origin):
                return names
    return next(filter(None, map(_by_content, tables.values())), None)


def _by_titles(header: list[str], body: Rows, delimiter: str, origin: str) -> Names | None:
    """Read a table whose header says which column holds the names."""
    titles = [cell.lower() for cell in header]
    named = [n for n, title in enumerate(titles) if NAME_TITLE.fullmatch(title)]
    if len(titles) < 2 or any(map(str.isdecimal, titles)) or not named:
        return None
    body = [row for row in body if row != header]  # Files that were joined bring a header each.
    if not body or min(map(len, body)) <= max(named):
        return None
    numeric = _numeric_columns(body)
    worded = [n for n in named if n not in numeric]
    others = [
        n for n, cell in enumerate(body[0][: min(map(len, body))]) if re.search(r"[^\W\d]", cell)
    ]
    if not worded and others and "name" not in titles[named[-1]]:
        worded = others[:1]  # As in `tag_id,tag,category`, where `category` is a number.
    worded = worded or named[-1:]
    # A column of groups, such as `category` beside `name`, has fewer different values.
    column = max(worded, key=lambda n: len({row[n] for row in body}))
    # Commas in an unquoted last column belong to the name.
    end = None if column == len(titles) - 1 else column + 1
    names = [f"{delimiter} ".join(filter(None, row[column:end])) for row in body]

    titled = {n: titles[n] for n in numeric if n < len(titles)}
    indexing = [n for pattern in _INDEX_TITLES for n in titled if pattern.fullmatch(titled[n])]
    # A tagger's `category` stands beside `tag_id`, and is the kind of tag.
    if not any(title.endswith("id") for title in titles):
        indexing += [n for n in titled if titled[n] == "category"]
    orders = {n: dict(zip(numeric[n], names)) for n in indexing}
    complete = [n for n in indexing if counts_up(numeric[n])]
    if not complete:  # Any gap in the numbers is reported later.
        return next((order for order in orders.values() if len(order) == len(names)), names)
    readings = {tuple(name for _, name in sorted(orders[n].items())) for n in complete if titles[n]}
    if len(readings) > 1:
        chosen = header[complete[0]]
        note(f"the columns of {origin} number the classes differently, and {chosen!r} is used")
    return orders[complete[0]]


def _by_content(rows: Rows) -> Names | None:
    """Read a table of one column of words and others of numbers, under any header or none."""
    while rows and not any(row[-1] for row in rows):  # A spreadsheet's empty columns.
        rows = [row[:-1] for row in rows if len(row) > 1]
    for start in range(min(len(rows) - 1, _MOST_TITLE_ROWS + 2)):
        body, width = rows[start:], len(rows[-1])
        if width < 2 or any(len(row) != width for row in rows[max(start - 1, 0) :]):
            continue
        numeric = _numeric_columns(body)
        worded = [n for n in range(width) if n not in numeric and all(row[n] for row in body)]
        if not numeric or not worded:
            continue
        if start and all(rows[start - 1][n].isdecimal() for n in numeric):
            return None  # That row is no header.
        # Without a header, several columns of words may be one name that holds commas.
        if len(worded) > 1 and not start:
            return None
        names = [row[worded[0]] for row in body]
        index = next((numbers for numbers in numeric.values() if counts_up(numbers)), None)
        if index and (index is numeric.get(0) or len(numeric) == 1):
            return dict(zip(index, names))
        if start and 0 in numeric and len(set(numeric[0])) == len(names):
            return dict(zip(numeric[0], names))  # Its gap is reported later.
        return names if start else None
    return None


def _numeric_columns(body: Rows) -> dict[int, list[int]]:
    """Return the columns of whole numbers, which pandas may have written as `3.0`."""
    columns = ([cell.removesuffix(".0") for cell in column] for column in zip(*body))
    return {n: [*map(int, c)] for n, c in enumerate(columns) if all(map(str.isdecimal, c))}
