"""Reading the user's categories, from an option, a list or a TOML file, and checking them."""

import csv
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import Error
from infer_cli.spec.labels.files import parse_labels
from infer_cli.spec.options import ModelOptions
from infer_cli.support import text
from infer_cli.support.notes import note

FORMAT_VERSION = 1

_OPTIONS = {"classes": "--classes-file", "groups": "--groups"}  # By the table that each reads.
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
            given = _listed(content, origin)
    elif isinstance(given, str):
        line = re.sub(r"^\[(.*)\]$", r"\1", " ".join(given.split()))
        given = next(csv.reader([line], skipinitialspace=True))
    if not isinstance(given, Iterable):
        message = f"classes are a list of names or a mapping, not {type(given).__name__}"
        raise Error(message, hint="a file goes in classes_file")
    pairs = given.items() if isinstance(given, Mapping) else ((name, name) for name in given)
    classes = _checked(pairs, "class", (str,), origin)
    if len(classes.members) < 2:
        count = "only one class" if classes.members else "no class"
        hint = 'name two or more, with commas, as in "dog,cat"; a file goes in --classes-file'
        raise Error(f"{origin} has {count}, and it takes two to choose between", hint=hint)
    return classes


def read_groups(given: Path | Mapping[str, Any], encoding: str | None) -> Categories:
    origin = "the groups given"
    if isinstance(given, Path):
        origin = str(given)
        given = _table(_read(given, "group file", encoding), "groups", origin)
    if not given:
        raise Error(f"there is no group in {origin}")
    return _checked(given.items(), "group", (str, Integral), origin)


def _read(path: Path, what: str, encoding: str | None) -> str:
    return text.tidied(text.decode(text.read_file(path, what), path, encoding))


def _listed(content: str, origin: str) -> Sequence[str]:
    """Read a plain list. Descriptions in YAML or JSON would be taken for names, and are refused."""
    hint = 'write a name on each line, or TOML: [classes], and under it dog = ["a dog", "a puppy"]'
    try:
        names = parse_labels(content, origin).names
    except Error as error:
        raise Error(str(error), hint=hint) from None
    if nested := [name for name in names if name.endswith(":") or name.startswith("- ")]:
        raise Error(f"{origin} is not a plain list of classes: it has {nested[0]!r}", hint=hint)
    if re.match(r"(?i).*[,;\t]\W*(description|prompt)", content):
        note(f"only the names in {origin} are used; descriptions need a TOML file")
    return names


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
        others = [f"it is a file for {_OPTIONS[key]}" for key in _OPTIONS if key in document]
        raise Error(f"{origin} has no table [{name}]", hint=(others or [example])[0])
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
        if name.casefold() in spellings:
            raise Error(f"in {origin}, the {kind} {name!r} is repeated")
        spellings.add(name.casefold())
        items = (
            [*value]
            if isinstance(value, Iterable) and not isinstance(value, str | Mapping)
            else [value]
        )
        if not all(isinstance(item, types) and not isinstance(item, bool) for item in items):
            raise Error(f"in {origin}, the {kind} {name!r} is not a list of texts")
        if not items or any(not str(item).strip() for item in items):
            raise Error(f"in {origin}, the {kind} {name!r} is empty, or has an empty entry")
        members[name] = [*dict.fromkeys(x if isinstance(x, str) else int(x) for x in items)]
    return Categories(members, origin)
