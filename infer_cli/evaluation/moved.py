"""Matching paths that were written when the images were somewhere else."""

from collections import Counter
from collections.abc import Container, Iterable

from infer_cli.support.text import shared_ending

Parts = tuple[str, ...]


def old_root(paths: Iterable[Parts], here: Container[Parts], root: Parts) -> Parts | None:
    """Find where the images used to be: the prefix whose removal leaves the most `paths` in `here`.

    On a tie, the prefix that ends most like `root` wins. Return None if no path matches at all.
    """
    votes = Counter(path[:n] for path in paths for n in range(len(path)) if path[n:] in here)

    def merit(start: Parts) -> tuple[int, int, int]:
        return votes[start], shared_ending(start, root), -len(start)

    return max(votes, key=merit, default=None)
