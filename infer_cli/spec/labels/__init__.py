"""Class names, and lining them up with a model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from infer_cli import models
from infer_cli.errors import Error
from infer_cli.support.notes import note

IMAGENET_CLASSES = 1000
SPARE_CLASS = "background"

_LONGEST_QUOTE = 60


@dataclass(frozen=True)
class Labels:
    """The name of each class. A class without one goes by its index."""

    names: Sequence[str]
    origin: str  # Where they came from, for messages.
    synsets: Sequence[str] = ()  # Each class's WordNet id, where the source gives them.
    guessed: bool = False
    every_line: "Labels | None" = None
    """The same file with its headings and comments as names too, if it seems to have any."""

    def __getitem__(self, index: int) -> str:
        return self.names[index] if 0 <= index < len(self.names) else str(index)


INDICES = Labels((), "the class indices")


@cache
def imagenet_synsets() -> dict[str, str]:
    """Map ImageNet-1k's WordNet ids, in class order, to their comma-separated names."""
    lines = Path(models.__path__[0], "imagenet.txt").read_text("utf-8").splitlines()
    return {line[:9]: line[10:] for line in lines}


def from_synsets(synsets: Sequence[str], origin: str) -> Labels:
    """Make labels from WordNet ids. An id outside ImageNet-1k stays as its own name."""
    known = imagenet_synsets()
    return Labels([known.get(s, s).partition(",")[0] for s in synsets], origin, synsets)


def imagenet(origin: str, guessed: bool = False) -> Labels:
    return replace(from_synsets(list(imagenet_synsets()), origin), guessed=guessed)


def aligned(labels: Labels, classes: int | None, offset: int | None, spare_last: bool) -> Labels:
    """Give each of the model's classes its name, with a note if that takes an assumption.

    Class `offset` gets the first label. Without an offset the counts must match, except for
    ImageNet with a spare class, which is taken to be the first unless `spare_last`.
    """
    labels = _reading_that_fits(labels, classes, offset)
    count = len(labels.names)
    described = f"{count} labels in {labels.origin}"
    if classes is None:
        classes = count + (offset or 0)
    if offset is None and {count, classes} == {IMAGENET_CLASSES, IMAGENET_CLASSES + 1}:
        if classes > count:
            offset = 0 if spare_last else 1
            assumed = f"class {count if spare_last else 0} is taken as the spare one"
        else:
            spare_last = labels.names[-1].lower() == SPARE_CLASS
            offset = 0 if spare_last else -1
            assumed = f"the {'last' if spare_last else 'first'} label is left out"
        note(f"{classes} classes but {count} labels: {assumed} (--label-offset overrides)")
    elif offset is None and count != classes:
        ends = f"from {labels[0][:_LONGEST_QUOTE]!r} to {labels[count - 1][:_LONGEST_QUOTE]!r}"
        message = f"the model has {classes} classes, but there are {described}, {ends}"
        raise Error(message, hint="give the model's own list with --labels")
    offset = offset or 0
    if not _lines_up(count, classes, offset):
        problem = f"the {described} do not line up with the model's {classes} classes"
        hint = "the offset is the index of the class that the first label names"
        raise Error(f"with --label-offset {offset}, {problem}", hint=hint)

    def shifted(items: Sequence[str], filler: str) -> list[str]:
        return [items[i - offset] if 0 <= i - offset < count else filler for i in range(classes)]

    synsets = shifted(labels.synsets, "") if labels.synsets else ()
    return replace(labels, names=shifted(labels.names, SPARE_CLASS), synsets=synsets)


def _lines_up(count: int, classes: int, offset: int) -> bool:
    spare = classes - count
    return min(0, spare) <= offset <= max(0, spare) and abs(spare) <= max(1, abs(offset))


def _reading_that_fits(labels: Labels, classes: int | None, offset: int | None) -> Labels:
    """Take what seem to be headings or comments as names, if only then does the count fit."""
    every_line, labels = labels.every_line, replace(labels, every_line=None)
    if every_line is None or classes is None:
        return labels

    def fits(reading: Labels) -> bool:
        count = len(reading.names)
        if offset is None:
            return count == classes or {count, classes} == {IMAGENET_CLASSES, IMAGENET_CLASSES + 1}
        return _lines_up(count, classes, offset)

    if fits(labels) or not fits(every_line):
        return labels
    if (offset or 0) >= 0:  # A negative offset is there to skip such lines.
        names = set(labels.names)
        doubtful = next((name for name in every_line.names if name not in names), every_line[0])
        seeming = f"{doubtful!r} in {labels.origin} looks like a heading or a comment"
        note(f"{seeming}, but is taken as a label, since the model has {classes} classes")
    return every_line
