"""Label files in every common form, told apart by their content."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.errors import Error
from infer_cli.spec.labels import Labels, from_synsets
from infer_cli.support import text

_SYNSET = re.compile(r"n\d{8}")
_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;=|]\s*|[.)]?\s+)(\S.*)")
_WITH_SYNSET = re.compile(r"(n\d{8})(?:\s*[:,;]\s*|\s+)(\S.*)")
_LIST_KEYS = ("names", "id2label", "label_names", "label_list", "labels", "classes", "class_names")
_NAME_COLUMN = re.compile(r"(class|label|category|display)?[ _]?(name|label)s?|class|category")
_INDEX_COLUMN = re.compile(r"(class|label|category)?[ _]?(index|idx|id|number|no\.?|#)|")


def read_labels(path: Path, encoding: str | None = None) -> Labels:
    data = text.read_file(path, "label file")
    if re.match(rb"\x80[\x02-\x05]|PK\x03\x04|\x93NUMPY", data) or path.suffix == ".pkl":
        message = f"{path} is a pickle or another binary file, which is not opened as labels"
        raise Error(message, hint="save the names as text, one on each line")
    sample = data.rstrip(b"\x1a")  # With DOS's end-of-file mark, a short file looks binary.
    return parse_labels(text.decode(data, path, encoding, sample), str(path))


def parse_labels(content: str, origin: str) -> Labels:
    content = text.tidied(content).strip()
    if content.startswith("version https://git-lfs"):
        raise Error(f"{origin} is a Git LFS pointer", hint="fetch the labels with git lfs pull")
    document = _parse_structured(content, origin)
    if document is None:
        document = _from_lines([line.strip() for line in content.split("\n")], origin)
    return labels_from(document, origin)


def labels_from(document: Any, origin: str) -> Labels:
    """Make labels from a list, a map between indices and names, or a document that holds one."""
    if isinstance(document, Mapping):
        for key in _LIST_KEYS:
            if isinstance(document.get(key), list | Mapping):
                return labels_from(document[key], origin)
        document = _in_order(document, origin)
    if not isinstance(document, list | tuple) or all(item == "" for item in document):
        raise Error(f"there are no labels in {origin}")
    if all(_is_synset_and_name(item) for item in document):
        return Labels([str(item[1]) for item in document], origin, [item[0] for item in document])
    if not all(isinstance(item, str | int | float) for item in document):
        raise Error(f"the labels in {origin} are not plain names", hint="see docs/labels.md")
    names = [str(item) for item in document]
    spare = 1 if len(names) > 2 else 0  # A `background` line may stand among WordNet ids.
    if sum(not _SYNSET.fullmatch(name) for name in names) <= spare:
        return from_synsets(names, origin)
    matches = [_WITH_SYNSET.fullmatch(name) for name in names]
    if matches.count(None) <= spare:
        synsets = [match[1] if match else "" for match in matches]
        names = [_unquoted(match[2]) if match else name for match, name in zip(matches, names)]
        return Labels(names, origin, synsets)
    return Labels(names, origin)


def _is_synset_and_name(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _in_order(mapping: Mapping[Any, Any], origin: str) -> list[Any]:
    """Turn a map from indices to names, or the reverse, into a list. Indices may start at 1."""
    if all(_SYNSET.fullmatch(str(key)) and isinstance(mapping[key], str) for key in mapping):
        return [list(item) for item in mapping.items()]
    if all(str(key).strip().isdecimal() for key in mapping):
        pairs = [(int(key), name) for key, name in mapping.items()]
    elif all(str(index).isdecimal() for index in mapping.values()):
        pairs = [(int(index), name) for name, index in mapping.items()]
    else:
        raise Error(f"the labels in {origin} are not numbered", hint="see docs/labels.md")
    by_index = dict(pairs)
    first = 1 if sorted(by_index) == list(range(1, len(pairs) + 1)) else 0
    for index in range(first, first + len(pairs)):
        if index not in by_index:
            raise Error(f"the labels in {origin} have no class {index}", hint="number every class")
    return [by_index[index] for index in sorted(by_index)]


def _parse_structured(content: str, origin: str) -> Any:
    """Parse JSON, a Python literal or YAML; None if the content is plain lines."""
    if literal := re.match(r"(?:\w+\s*=\s*)?(?=\{|\[\s*[\"'\[\d\]])", content):
        import ast

        with suppress(ValueError, RecursionError):
            return json.loads(content)
        try:
            return ast.literal_eval(content[literal.end() :])
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            if content.startswith("[") and not content.endswith(("]", ",", '"', "'")):
                return None
            raise Error(f"{origin} is neither valid JSON nor a Python literal: {error}") from None
    has_key = re.search(rf"^({'|'.join(_LIST_KEYS)})\s*:", content, re.MULTILINE)
    if has_key or all(line.startswith("- ") for line in content.split("\n")):
        return load_yaml(content, origin)
    return None


def load_yaml(content: str, origin: str) -> Any:
    """Parse YAML with every scalar as text, so that a class named `no` or `007` keeps its name."""
    import yaml

    try:
        return yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Error(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _from_lines(lines: list[str], origin: str) -> Sequence[str] | Mapping[int, str]:
    """Read a table, numbered lines, one line of names, or a name on each line."""
    if table := _from_table(lines):
        return table
    # Blank lines shift no class. If one did stand for a class, the count will not match.
    lines = [line for line in lines if line.strip(",;\t ")]
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = sorted(int(match[1]) for match in matches)
    if len(matches) == len(lines) > 1 and numbers[0] < 2 and len(set(numbers)) == len(numbers):
        if numbers[-1] - numbers[0] + 1 == len(numbers):
            return {int(match[1]): _unquoted(match[2]) for match in matches}
        if numbers[0] == 0 and numbers[-1] < len(numbers) + 2:
            return {int(match[1]): match[2] for match in matches}  # A gap, reported as such.
    if len(lines) == 1 and (delimiter := next((d for d in "\t;," if d in lines[0]), None)):
        return [cell for cell in _split_cells(lines, delimiter)[0] if cell]
    for delimiter in "\t;,":
        rows = _split_cells(lines, delimiter)
        if len(rows) > 1 and [row[1:] for row in rows] == [[str(n)] for n in range(len(rows))]:
            return [row[0] for row in rows]
    return [_unquoted(line) for line in lines]


def _from_table(lines: list[str]) -> Sequence[str] | Mapping[int, str] | None:
    """Read a CSV or TSV that has a header, perhaps under a title."""
    for delimiter in "\t;,":
        rows = [row for row in _split_cells(lines, delimiter) if any(row)]
        for at, row in enumerate(rows[:4]):
            header = [cell.lower() for cell in row]
            named = [n for n, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)]
            body = rows[at + 1 :]
            if len(header) < 2 or any(map(str.isdecimal, header)):
                continue
            if not named or not body or min(map(len, body)) <= max(named):
                continue
            titled = [n for n, title in enumerate(header) if _INDEX_COLUMN.fullmatch(title)]
            columns = sorted({*titled, *named})
            numeric = [n for n in columns if all(n < len(r) and r[n].isdecimal() for r in body)]
            column = next((n for n in named if n not in numeric), named[-1])
            # Commas in an unquoted last column belong to the name.
            end = None if column == len(header) - 1 else column + 1
            names = [f"{delimiter} ".join(filter(None, r[column:end])) for r in body]
            by_index = dict(zip((int(r[numeric[0]]) for r in body), names)) if numeric else {}
            return by_index if len(by_index) == len(names) else names
    return None


def _split_cells(lines: list[str], delimiter: str) -> list[list[str]]:
    import csv

    try:
        rows = [next(csv.reader([n], delimiter=delimiter, skipinitialspace=True)) for n in lines]
    except csv.Error:
        return [[line] for line in lines]
    return [[cell.strip() for cell in row] for row in rows]


def _unquoted(name: str) -> str:
    """Undo what a spreadsheet adds: empty cells at the end, and quotes."""
    name = name.rstrip(",;\t ")
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"|\'([^\']*)\'', name):
        return quoted[2] if quoted[1] is None else quoted[1].replace('""', '"')
    return name
