"""Finding the class that a person means by a name, a WordNet id or an index."""

import heapq
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches

from infer_cli.errors import Error
from infer_cli.spec.labels import IMAGENET_CLASSES, Labels, imagenet_synsets
from infer_cli.spec.labels.folder_names import folder_names

_MOST_LISTED = 10
_MOST_COMPARED = 100


def normalized(name: str) -> str:
    spaced = name.replace("_", " ").replace("-", " ")
    return " ".join(unicodedata.normalize("NFC", spaced).casefold().split())


def _first_word(name: str) -> str:
    return normalized(name).partition(" ")[0]


def as_number(text: str) -> int | None:
    """Read a whole number, which may have been written as `3.0`, `3,00` or `3.0e+00`."""
    if not re.fullmatch(r"\d{1,18}([.,]0+)?|\d([.,]\d+)?[eE]\+\d\d?", text.strip()):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


class ClassLookup:
    """Finds classes by name. An exact label wins, then looser spellings, and last an index."""

    def __init__(self, labels: Labels, count: int | None) -> None:
        self._labels, self.count = labels, count
        names, synsets = labels.names, _synsets(labels)
        wordnet_names = [imagenet_synsets().get(synset, "") for synset in synsets]
        full = [f"{name},{wordnet_name}" for name, wordnet_name in zip(names, wordnet_names)]
        self._exact = _lookup_table([name] for name in names)
        self._aliases = _lookup_table(map(normalized, name.split(",")) for name in full)
        # Tables in the order in which they are tried, each with the function that makes its key.
        self._loose: list[tuple[dict[str, set[int]], Callable[[str], str]]] = [
            (_lookup_table([normalized(name)] for name in names), normalized),
            (_lookup_table([normalized(name)] for name in folder_names(names)), normalized),
            (_lookup_table([synset] for synset in synsets), _first_word),
            (_lookup_table([normalized(name)] for name in wordnet_names), normalized),
            (self._aliases, normalized),
        ]

    def matches(self, name: str) -> set[int]:
        if named := self._by_name(name):
            return named
        number = as_number(name)
        return {number} if number is not None and number < (self.count or 2**31) else set()

    def name_of(self, index: int) -> str:
        """Return a name that matches just this class."""
        label = self._labels[index]
        return label if self.matches(label) == {index} else str(index)

    def is_index(self, name: str) -> bool:
        """Whether this is a number, and not also a label."""
        return as_number(name) is not None and not self._by_name(name)

    def resolve(self, names: Iterable[str], origin: str) -> dict[str, int]:
        """Map each name to its class, or raise one error that lists the doubtful names."""
        matched = {name: self.matches(name) for name in dict.fromkeys(names)}
        doubtful = [name for name, matches in matched.items() if len(matches) != 1]
        if not doubtful:
            return {name: min(matches) for name, matches in matched.items()}
        problems = [self._problem(name, matched[name]) for name in doubtful[:_MOST_LISTED]]
        if unlisted := doubtful[_MOST_LISTED:]:
            problems.append(f"and {len(unlisted)} more")
        hint = "use a label, a WordNet id or an index of the model's, or give --labels"
        numbers = {as_number(name) for name in matched}
        if self.count and self.count in numbers and not numbers & {0, None}:
            hint = "these classes seem to be numbered from 1, and a model's indices start at 0"
        raise Error(f"in {origin}, {'; '.join(problems)}", hint=hint)

    def _by_name(self, name: str) -> set[int]:
        name = name.strip()
        if name in self._exact:
            return self._exact[name]
        for table, form in self._loose:
            if form(name) in table:
                return table[form(name)]
        return set()

    def _problem(self, name: str, matches: set[int]) -> str:
        if matches:
            return f"the class {name!r} matches several labels: {self._listed(matches)}"
        subject, aliases = f"the class {name!r}", self._aliases
        if not self._labels.names:
            return f"{subject} is not an index below {self.count}, and there are no labels"
        spelling = normalized(name)
        near = get_close_matches(spelling, _shortlist(spelling, aliases), 3, 0.6)
        near += [alias for alias in aliases if spelling in alias and spelling in alias.split()][:5]
        indices = {index for alias in near for index in aliases[alias]}
        listed = self._listed(indices or range(min(_MOST_LISTED, len(self._labels.names))))
        return f"{subject} matches no label (candidates: {listed})"

    def _listed(self, indices: Iterable[int]) -> str:
        return ", ".join(f"{index} {self._labels[index]!r}" for index in sorted(indices))


def _shortlist(name: str, aliases: Collection[str]) -> Collection[str]:
    """Keep the aliases that share most runs of three letters with a name, as difflib is slow."""
    if len(aliases) <= _MOST_COMPARED:
        return aliases
    runs = {name[n : n + 3] for n in range(max(1, len(name) - 2))}

    def likeness(alias: str) -> float:
        return sum(map(alias.__contains__, runs)) / (len(alias) + len(name) + 1)

    has_a_run = re.compile("|".join(map(re.escape, runs))).search
    return heapq.nlargest(_MOST_COMPARED, filter(has_a_run, aliases), likeness)


def _lookup_table(spellings: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    table = defaultdict(set)
    for index, of_class in enumerate(spellings):
        for spelling in filter(None, of_class):
            table[spelling].add(index)
    return dict(table)


def _synsets(labels: Labels) -> Sequence[str]:
    """Return each class's WordNet id. Labels that are mostly ImageNet's get ImageNet's ids."""
    if labels.synsets:
        return labels.synsets
    known, spare = imagenet_synsets(), len(labels.names) - IMAGENET_CLASSES
    for offset in range(spare + 1) if spare in (0, 1) else ():
        first_names = (normalized(name.partition(",")[0]) for name in labels.names[offset:])
        usual = (normalized(name.partition(",")[0]) for name in known.values())
        if sum(a == b for a, b in zip(first_names, usual)) > IMAGENET_CLASSES // 2:
            return [""] * offset + list(known) + [""] * (spare - offset)
    return [""] * len(labels.names)
