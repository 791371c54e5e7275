"""Label files in every common form, told apart by their content."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_cli.errors import Error
from infer_cli.spec.labels import Labels, from_synsets
from infer_cli.support import text

_SYNSET = re.compile(r"n\d{8}")
_WITH_SYNSET = re.compile(r"(n\d{8})(?:\s*[:,;]\s*|\s+)(\S.*)")
_LIST_KEYS = ("names", "id2label", "label_names", "label_list", "labels", "classes", "class_names")


def read_labels(path: Path, encoding: str | None = None) -> Labels:
    data = text.read_file(path, "label file")
    if re.match(rb"\x80[\x02-\x05]|PK\x03\x04|\x93NUMPY", data) or path.suffix == ".pkl":
        message = f"{path} is a pickle or another binary file, which is not opened as labels"
        raise Error(message, hint="save the names as text, one on each line")
    data = data.removesuffix(b"\n\x1a")  # DOS's end-of-file mark is no part of the text.
    return parse_labels(text.decode(data, path, encoding), str(path))


def parse_labels(content: str, origin: str) -> Labels:
    from infer_cli.spec.labels.lines import from_lines, unquoted, without_comments
    from infer_cli.spec.labels.tables import from_table

    content = text.tidied(content).strip()
    if content.startswith("version https://git-lfs"):
        raise Error(f"{origin} is a Git LFS pointer", hint="fetch the labels with git lfs pull")
    uncommented = without_comments(content.split("\n"))
    if (document := _parse_structured("\n".join(uncommented).strip(), origin)) is not None:
        return labels_from(document, origin)
    # Blank lines shift no class. If one did stand for a class, the count will not match.
    lines = [line for line in content.split("\n") if line.strip().strip(",;\t ")]
    # NumPy writes a table's header as a comment.
    header = [line.lstrip("# ") for line in lines[:1] if re.match(r"# \w+[,;\t]\w", line)]
    if table := from_table([*header, *without_comments(lines)], origin):
        return labels_from(table, origin)
    lines = [line.strip() for line in lines]
    labels = labels_from(from_lines(without_comments(lines), origin), origin)
    if len(labels.names) >= len(lines):
        return labels
    return replace(labels, every_line=labels_from([*map(unquoted, lines)], origin))


def labels_from(document: Any, origin: str) -> Labels:
    """Make labels from a list, a map between indices and names, or a document that holds one."""
    if isinstance(document, Mapping):
        for key in _LIST_KEYS:
            if isinstance(document.get(key), list | Mapping):
                return labels_from(document[key], origin)
        document = _in_order(document, origin)
    if not isinstance(document, list | tuple) or all(item == "" for item in document):
        raise Error(f"there are no labels in {origin}")
    if all(isinstance(item, list | tuple) and len(item) == 2 for item in document):
        from infer_cli.spec.labels.tables import counts_up

        left, right = zip(*document)
        for numbers, words in ((left, right), (right, left)):
            if all(str(n).isdecimal() for n in numbers) and counts_up([*map(int, numbers)]):
                return labels_from(dict(zip(map(int, numbers), words)), origin)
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
        from infer_cli.spec.labels.lines import unquoted

        synsets = [match[1] if match else "" for match in matches]
        names = [unquoted(match[2]) if match else name for match, name in zip(matches, names)]
        return Labels(names, origin, synsets)
    return Labels(names, origin)


def _is_synset_and_name(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _in_order(mapping: Mapping[Any, Any], origin: str) -> list[Any]:
    """Turn a map from indices to names, or the reverse, into a list. Indices may start at 1."""
    if all(_SYNSET.fullmatch(str(key)) and isinstance(mapping[key], str) for key in mapping):
        return [list(item) for item in mapping.items()]
    # Keras's class_indices, with classes that are named by numbers: {"1": 0, "10": 1, "2": 2}.
    typed = all(isinstance(k, str) and isinstance(v, int) for k, v in mapping.items())
    is_reversed = typed and sorted(mapping.values()) == list(range(len(mapping)))
    if not is_reversed and all(str(key).strip().isdecimal() for key in mapping):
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
    # A line such as `classes:` above plain names is a heading, and no YAML key.
    key = rf"^({'|'.join(_LIST_KEYS)})\s*:(?!\s*\n[^-\s#])"
    has_key = re.search(key, content, re.MULTILINE)
    items = [line for line in map(str.strip, content.split("\n")) if line not in ("", "---", "...")]
    if has_key or (items and all(line.startswith("- ") for line in items)):
        return load_yaml(content, origin)
    return None


def load_yaml(content: str, origin: str) -> Any:
    """Parse YAML with every scalar as text, so that a class named `no` or `007` keeps its name."""
    import yaml

    try:
        return yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Error(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
