"""`--groups`: answering with groups of a model's classes, whose probabilities are summed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from infer_cli.errors import Error, ModelError
from infer_cli.formats.edits import Sums
from infer_cli.spec.backbone import with_classes
from infer_cli.spec.categories.files import Categories, read_groups
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.lookup import ClassLookup, normalized
from infer_cli.spec.options import EVERYDAY
from infer_cli.spec.spec import Spec

OTHER = "other"

_EVERYDAY_FILE = Path(__file__).with_name("everyday.toml")


def grouped(spec: Spec, given: object, encoding: str | None) -> Spec:
    """`given` is the value of `--groups`, or from Python a mapping."""
    if not isinstance(given, str | os.PathLike | Mapping):
        raise Error(f"groups are a file, {EVERYDAY!r} or a mapping, not {type(given).__name__}")
    are_logits = _gives_logits(spec)
    if given == EVERYDAY:
        groups = _everyday(spec)
    elif not isinstance(given, Mapping) and not os.path.lexists(given):
        raise Error(f"there is no group file {given}", hint=f"the built-in name is {EVERYDAY}")
    else:
        groups = read_groups(given if isinstance(given, Mapping) else Path(given), encoding)
    names, group_of = [*groups.members], _group_of_each_class(spec, groups)
    if None in group_of:
        names += [] if OTHER in map(normalized, names) else [OTHER]
        other = [*map(normalized, names)].index(OTHER)
        group_of = [other if group is None else group for group in group_of]
    if len(names) < 2:
        raise Error(f"{groups.origin} puts every class in one group, which leaves no choice")
    output = spec.output
    sums = Sums(output.tensor.name, tuple(group_of), len(names), are_logits, output.quantization)
    labels = Labels(names, groups.origin)
    return with_classes(spec, replace(labels, guessed=spec.labels.guessed), sums)


def _gives_logits(spec: Spec) -> bool:
    """Whether the outputs need a softmax. Those that are no shares of one whole are refused."""
    output, name = spec.output, spec.graph.name
    ending = spec.graph.summary["outputs"][output.position]["ending"] or ""
    if output.meaning == "indices":
        problem = "gives only a class index"
    elif output.classes == 1:
        problem = "has only one output"
    elif spec.head.name == "sigmoid" or ending.endswith("Sigmoid"):
        problem = "scores each label on its own"
    elif spec.head.name == "softmax" or output.meaning == "probabilities":
        return spec.head.name == "softmax"
    else:
        problem = "gives raw scores"
    hint = "if its outputs are logits of which one class is right, give --scores softmax"
    raise ModelError(f"--groups sums probabilities, and {name} {problem}", hint=hint)


def _everyday(spec: Spec) -> Categories:
    groups, lookup = read_groups(_EVERYDAY_FILE, None), ClassLookup(spec.labels, None)
    if not all(lookup.matches(name) for names in groups.members.values() for name in names):
        message = f"{EVERYDAY!r} groups ImageNet's classes, which {spec.graph.name} lacks"
        raise Error(message, hint="write a file of groups for its own classes")
    return groups._replace(origin=f"the groups {EVERYDAY!r}")


def _group_of_each_class(spec: Spec, groups: Categories) -> list[int | None]:
    count, origin, names = spec.output.classes or 0, groups.origin, [*groups.members]
    written = (member for members in groups.members.values() for member in members)
    indices = ClassLookup(spec.labels, count).resolve(
        (member for member in written if isinstance(member, str)), origin
    )
    group_of: list[int | None] = [None] * count
    for group, members in enumerate(groups.members.values()):
        for index in (indices.get(member, member) for member in members):
            if not 0 <= index < count:
                raise Error(f"in {origin}, {index} is not an index from 0 to {count - 1}")
            if (first := group_of[index]) not in (None, group):
                both = f"{names[first or 0]!r} and {names[group]!r}"
                raise Error(f"in {origin}, the class {spec.labels[index]!r} is in both {both}")
            group_of[index] = group
    return group_of
