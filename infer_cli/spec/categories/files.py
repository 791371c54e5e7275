"""Reading the user's categories, from an option, a list or a TOML file, and checking them."""

import csv
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import Error
from infer_cli.spec.labels.files import parse_labels
from infer_cli.spec.labels.lookup import normalized
from infer_cli.spec.options import ModelOptions
from infer_cli.support import text

FORMAT_VERSION = 1

_LOOKS_LIKE_TOML = re.compile(r"^\s*(\[(classes|groups)\]|format_version\s*=)", re.MULTILINE)


class Categories(NamedTuple):
    members: dict[str, list[Any]]  # For each name, its descriptions or its classes of the model.
    origin: str  # For messages.


def read_classes(options: ModelOptions) -> Categories:
    """Return each class with its descriptions. A class in a plain list is described by its name."""
    given: Any = options.classes
    origin = "--classes"
    if options.classes_file is not None:
        path = Path(options.classes_file)
        content, origin = _read(path, "class file", options.encoding), str(path)
        if path.suffix.lower() == ".toml" or _LOOKS_LIKE_TOML.search(content):
            given = _table(content, "classes", origin)
        else:
            given = parse_labels(content, origin).names
    elif isinstance(given, str):
        given = next(csv.reader([" ".join(given.split())], skipinitialspace=True))
    if not isinstance(given, Iterable):
        raise Error(f"classes are a list of names or a mapping, not {type(given).__name__}")
    pairs = given.items() if isinstance(given, Mapping) else ((name, name) for name in given)
    classes = _checked(pairs, "class", (str,), origin)
    if len(classes.members) < 2:
        count = "only one class" if classes.members else "no class"
        hint = 'name what the other pictures show too, as in "dog,cat"'
        raise Error(f"{origin} has {count}, and it takes two to choose between", hint=hint)
    return classes


def read_groups(given: Path | Mapping[str, Any], encoding: str | None) -> Categories:
    origin = "the groups given"
    if isinstance(given, Path):
        origin = str(given)
        given = _table(_read(given, "group file", encoding), "groups", origin)
    if not given:
        raise Error(f"there is no group in {origin}")
    return _checked(given.items(), "group", (str, int), origin)


def _read(path: Path, what: str, encoding: str | None) -> str:
    return text.tidied(text.decode(text.read_file(path, what), path, encoding))


def _table(content: str, name: str, origin: str) -> dict[str, Any]:
    example = f'write [{name}], and under it lines such as dog = ["beagle", "pug"]'
    try:
        document = tomllib.loads(content)
    except tomllib.TOMLDecodeError as error:
        hint = "a name is repeated" if "overwrite" in str(error) else example
        hint += "; a name with spaces or accents needs plain quotes" if hint is example else ""
        raise Error(f"{origin} is not valid TOML: {error}", hint=hint) from None
    if (version := document.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        stored = f"the format_version of {origin} is {version!r}"
        hint = "drop the quotes" if isinstance(version, str) else "upgrade infer-cli"
        raise Error(f"{stored}, and this release reads {FORMAT_VERSION}", hint=hint)
    if not isinstance(table := document.pop(name, None), dict):
        raise Error(f"{origin} has no table [{name}]", hint=example)
    if document:
        raise Error(f"{origin} has {min(document)!r} outside its table [{name}]", hint=example)
    if "format_version" in table:
        raise Error(f"in {origin}, format_version has to come before [{name}]")
    return table


def _checked(
    pairs: Iterable[tuple[Any, Any]], kind: str, types: tuple[type, ...], origin: str
) -> Categories:
    """Refuse what is empty or repeated. `types` are those that a member may have."""
    members: dict[str, list[Any]] = {}
    spellings: set[str] = set()
    for number, (name, value) in enumerate(pairs, 1):
        if not isinstance(name, str):
            raise Error(f"in {origin}, {kind} {number} is {name!r}, and not a name")
        if not (name := name.strip()):
            raise Error(f"in {origin}, {kind} {number} has an empty name")
        if normalized(name) in spellings:
            raise Error(f"in {origin}, the {kind} {name!r} is repeated")
        spellings.add(normalized(name))
        items = [*value] if isinstance(value, list | tuple | range) else [value]
        if not all(isinstance(item, types) and not isinstance(item, bool) for item in items):
            raise Error(f"in {origin}, the {kind} {name!r} is not a list of texts")
        if not items or any(not str(item).strip() for item in items):
            raise Error(f"in {origin}, the {kind} {name!r} is empty, or has an empty entry")
        members[name] = [*dict.fromkeys(items)]
    return Categories(members, origin)
