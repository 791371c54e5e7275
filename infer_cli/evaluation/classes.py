"""Finding the class that a person means by a name, a WordNet id or an index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from infer_cli.errors import Error
from infer_cli.jobs.sorting import folder_names
from infer_cli.spec.labels import IMAGENET_CLASSES, Labels, imagenet_synsets

_MOST_LISTED = 10


def _normalized(name: str) -> str:
    return " ".join(re.sub("[_-]", " ", unicodedata.normalize("NFC", name)).casefold().split())


class ClassLookup:
    """An exact label wins. Looser spellings are tried next, and a plain index last."""

    def __init__(self, labels: Labels, count: int | None) -> None:
        self._labels, self._count = labels, count
        names, synsets, known = labels.names, _synsets(labels), imagenet_synsets()
        full = [f"{name},{known.get(synset, '')}" for name, synset in zip(names, synsets)]
        self._exact = _lookup_table([name] for name in names)
        # Tables in the order in which they are tried, each with the function that makes its key.
        self._loose: list[tuple[dict[str, set[int]], Callable[[str], str]]] = [
            (_lookup_table([_normalized(name)] for name in names), _normalized),
            (_lookup_table([_normalized(name)] for name in folder_names(names)), _normalized),
            (
                _lookup_table([synset] for synset in synsets),
                lambda name: _normalized(name).partition(" ")[0],
            ),
            (
                _lookup_table([_normalized(known.get(synset, ""))] for synset in synsets),
                _normalized,
            ),
            (_lookup_table(map(_normalized, name.split(",")) for name in full), _normalized),
        ]

    def matches(self, name: str) -> set[int]:
        name = name.strip()
        if name in self._exact:
            return self._exact[name]
        for table, form in self._loose:
            if form(name) in table:
                return table[form(name)]
        number = re.fullmatch(r"([0-9]+)(?:[.,]0+)?", name)
        return {int(number[1])} if number and int(number[1]) < (self._count or 2**31) else set()

    def resolve(self, names: Iterable[str], origin: str) -> dict[str, int]:
        """Map each name to its class, or raise one error that lists all the doubtful names."""
        found = {name: self.matches(name) for name in names}
        if problems := [self._problem(n, each) for n, each in found.items() if len(each) != 1]:
            more = f"; and {len(problems) - _MOST_LISTED} more" if problems[_MOST_LISTED:] else ""
            hint = "use a label, a WordNet id or an index of the model's, or give --labels"
            raise Error(f"in {origin}, {'; '.join(problems[:_MOST_LISTED])}{more}", hint=hint)
        return {name: min(each) for name, each in found.items()}

    def _problem(self, name: str, matches: set[int]) -> str:
        if matches:
            return f"the class {name!r} matches several labels: {self._listed(matches)}"
        aliases = self._loose[-1][0]
        near = get_close_matches(_normalized(name), aliases, 3, 0.6)
        near += [alias for alias in aliases if _normalized(name) in alias.split()][:5]
        indices = {index for alias in near for index in aliases[alias]}
        if not self._labels.names:
            return (
                f"the class {name!r} is not an index below {self._count}, and there are no labels"
            )
        listed = self._listed(indices or range(min(_MOST_LISTED, len(self._labels.names))))
        return f"the class {name!r} matches no label (candidates: {listed})"

    def _listed(self, indices: Iterable[int]) -> str:
        return ", ".join(f"{index} {self._labels[index]!r}" for index in sorted(indices))


def _lookup_table(spellings: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    table = defaultdict(set)
    for index, each in enumerate(spellings):
        for spelling in filter(None, each):
            table[spelling].add(index)
    return dict(table)


def _synsets(labels: Labels) -> Sequence[str]:
    """Return each class's WordNet id. Labels that are mostly ImageNet's get ImageNet's ids."""
    if labels.synsets:
        return labels.synsets
    known, spare = imagenet_synsets(), len(labels.names) - IMAGENET_CLASSES
    for offset in range(spare + 1) if spare in (0, 1) else ():
        pairs = zip(labels.names[offset:], known.values())
        same = sum(
            _normalized(a.partition(",")[0]) == _normalized(b.partition(",")[0]) for a, b in pairs
        )
        if same > IMAGENET_CLASSES // 2:
            return [""] * offset + list(known) + [""] * (spare - offset)
    return [""] * len(labels.names)
