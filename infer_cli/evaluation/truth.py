"""Each image's known class, from the folder that it is in or from a truth file."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.evaluation.class_folders import class_folders
from infer_cli.evaluation.metrics import Classes
from infer_cli.evaluation.truth_classes import classes_of
from infer_cli.evaluation.truth_files import read_rows
from infer_cli.evaluation.truth_images import note_left_out, one_class, rows_by_image
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import BytesSource, KnownClass, Source
from infer_cli.spec.labels.folder_names import UNSURE
from infer_cli.spec.labels.lookup import ClassLookup
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import can_be_multi_label
from infer_cli.support.notes import note
from infer_cli.support.text import plural


class Truth(NamedTuple):
    classes: dict[Source, Classes]
    is_numbered: bool = False
    """Whether every class was written as a number, which may count from another start."""
    missing: Mapping[str, Classes] = {}
    """By key, the classes of a baseline's images that are no longer in their folders."""

    def by_key(self) -> dict[str, Classes]:
        return {**self.missing, **{source.key: true for source, true in self.classes.items()}}


def from_folders(
    sources: Sequence[Source], spec: Spec, needed: bool, earlier_keys: Collection[str]
) -> Truth:
    """Take classes from the top folders' names. Unless `needed`, unknown names give no truth."""
    names = class_folders(sources, ClassLookup(spec.labels, spec.classes).matches)
    outside = len(sources) - len(names)
    if UNSURE not in spec.labels.names:
        names = {source: name for source, name in names.items() if name != UNSURE}
        unsure = len(sources) - outside - len(names)
        note_left_out(unsure, f"in {UNSURE}, where --sort-into puts those without a sure class")
    classes = _lookup(spec, names.values())
    if not needed:
        unknown = {name for name in set(names.values()) if len(classes.matches(name)) != 1}
        if unknown and unknown != set(names.values()):
            note(f"accuracy is not measured, as the folder {min(unknown)!r} names no single class")
        if unknown or not names:
            return Truth({})
    if not names:
        other = "" if earlier_keys else " or --baseline"
        hint = f"put them in folders named after their classes, or give --truth{other}"
        raise Error("no image has a known class", hint=hint)
    indices = classes.resolve(names.values(), "the folder names")
    note_left_out(outside, "outside any class's folder")
    known: dict[Source, Classes] = {source: (indices[name],) for source, name in names.items()}
    if spec.is_multi_label:
        known = _with_copies_joined(known)
    gone = set(earlier_keys).difference(source.key for source in sources)
    matched = {key: classes.matches(key.partition("/")[0]) for key in gone if "/" in key}
    missing = {key: (*found,) for key, found in matched.items() if len(found) == 1}
    return Truth(known, all(map(classes.is_index, indices)), missing)


def from_stored_classes(sources: Sequence[Source], spec: Spec, needed: bool) -> Truth:
    """Take the classes that a table or a WebDataset holds. Names count, as in `from_folders`.

    A class's number in the data set counts only if the model has no names, or has several alike.
    """
    stored = {s: s.known_classes for s in sources if s.known_classes is not None}
    distinct = {known for own in stored.values() for known in own}
    classes = _lookup(spec, (known.name for known in distinct))

    def spelling(known: KnownClass) -> str:
        matches = classes.matches(known.name)
        by_number = known.number in matches if spec.labels.names else known.number is not None
        return classes.name_of(known.number or 0) if by_number else known.name

    names = {known: spelling(known) for known in sorted(distinct, key=str)}
    if not needed and any(len(classes.matches(name)) != 1 for name in names.values()):
        note("accuracy is not measured, as the data set's classes are not all the model's")
        return Truth({})
    if not can_be_multi_label(spec) and any(len(own) != 1 for own in stored.values()):
        hint = "for a multi-label model, give --scores sigmoid"
        raise Error("the data set has images with several classes or none", hint=hint)
    indices = classes.resolve(names.values(), "the data set's classes")
    note_left_out(len(sources) - len(stored), "without a class")
    truth = {s: tuple(sorted({indices[names[k]] for k in own})) for s, own in stored.items()}
    return Truth(truth, all(map(classes.is_index, indices)))


def _lookup(spec: Spec, names: Iterable[str]) -> ClassLookup:
    """Beside a model's only label, any one other name is taken to be the low side's."""
    labels, classes = spec.labels, ClassLookup(spec.labels, spec.classes)
    if spec.output.classes != 1 or labels[0] != f"not {labels[1]}":
        return classes
    found = {name: classes.matches(name) for name in set(names) if name}
    unknown = [name for name, matches in found.items() if not matches]
    if len(unknown) != 1 or {0} in found.values() or {1} not in found.values():
        return classes
    note(f"{unknown[0]!r} is taken as the class {labels[0]!r}")
    return ClassLookup(replace(labels, names=[unknown[0], labels[1]]), spec.classes)


def _with_copies_joined(known: dict[Source, Classes]) -> dict[Source, Classes]:
    """Give all its classes to an image that lies in several folders, as --sort-into puts it."""
    joined: dict[Source, Classes] = {}
    namesakes: defaultdict[object, list[Source]] = defaultdict(list)
    for source, classes in known.items():
        earlier = namesakes[source.key.rpartition("/")[2], (source.version() or [0])[0]]
        first = next((other for other in earlier if _are_copies(source, other)), source)
        earlier += [source] if first is source else []
        joined[first] = joined.get(first, ()) + classes
    if copies := len(known) - len(joined):
        extra = plural(copies, "extra file")
        note(f"an image that lies in several folders has all their classes; {extra} not scored")
    return joined


def _are_copies(source: Source, other: Source) -> bool:
    one, two = (each.loaded(sys.maxsize) for each in (source, other))
    return isinstance(one, BytesSource) and isinstance(two, BytesSource) and one.data == two.data


def from_file(
    path: Path,
    root: str,
    sources: Sequence[Source],
    spec: Spec,
    selection: Selection,
    encoding: str | None,
) -> Truth:
    """A model that scores each label on its own may get several for an image, or none."""
    lists = can_be_multi_label(spec)
    rows = read_rows(path, ClassLookup(spec.labels, spec.classes), encoding, lists)
    classes = _lookup(spec, (row.name for row in rows))
    named = [row for row in rows if row.name or row.number]
    indices = dict(zip(named, classes_of(named, classes, path)))
    known: dict[Source, Classes] = {}
    for source, own in rows_by_image(rows, path, root, sources, selection, "not scored").items():
        if not lists:
            hint = "remove one, or for a multi-label model give --scores sigmoid"
            one_class(own, [indices.get(row, -1) for row in own], path, hint)
        known[source] = tuple(sorted({indices[row] for row in own if row in indices}))
    is_single = not spec.is_multi_label and all(len(true) <= 1 for true in known.values())
    if is_single and (blank := next((row for row in rows if row not in indices), None)):
        hint = "fill or remove it; if an image may have no label, give --threshold"
        raise Error(f"line {blank.line} of {path} has no class", hint=hint)
    return Truth(known, all(map(classes.is_index, {row.name for row in named})))
