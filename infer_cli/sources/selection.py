"""Which files a run takes: `--include`, `--exclude`, `--no-recursive` and `--shard`."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from infer_cli.support.text import as_bytes


class Selection:
    """The filters of a search, and the count of the files that it has passed over."""

    def __init__(
        self,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        no_recursive: bool = False,
        sort_into: Path | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self._include, self._exclude = _pattern(include), _pattern(exclude)
        self._no_recursive, self._shard = no_recursive, shard
        self._sort_into = sort_into and os.path.realpath(sort_into)
        self.passed_over = 0

    def is_sorting_folder(self, path: str) -> bool:
        return bool(self._sort_into) and os.path.realpath(path) == self._sort_into

    def takes_folder(self, inner: str, path: str) -> bool:
        """Whether to enter a subfolder. `inner` is the way to it from the named folder."""
        if self._no_recursive or (self._exclude and self._exclude.match(inner)):
            return False
        return not self.is_sorting_folder(path)

    def takes_file(self, *spellings: str) -> bool:
        """Try the globs on each way to write a file's path. The shortest way comes first."""
        if self._exclude and self._matches(self._exclude, spellings):
            return False
        return not self._include or self._matches(self._include, spellings)

    @staticmethod
    def _matches(pattern: re.Pattern[str], spellings: Sequence[str]) -> bool:
        inner, *others = spellings
        # Only a glob with a slash may match the folders above the one that was named. The NUL
        # in front marks such a spelling for the pattern.
        outer = (pattern.match(f"\0{other.removeprefix('./')}") for other in others)
        return bool(pattern.match(inner)) or any(outer)

    def in_shard(self, key: str) -> bool:
        if self._shard is None:
            return True
        from hashlib import sha256

        number, count = self._shard
        return int.from_bytes(sha256(as_bytes(key)).digest()[:8]) % count == number - 1


def _pattern(globs: Sequence[str]) -> re.Pattern[str] | None:
    """Compile globs. One without a slash matches at any depth. A folder matches all under it."""
    choices = []
    for glob in globs:
        glob = glob.removeprefix("./").rstrip("/")
        body = re.sub(r"(?s)\*\*/?|\[.[^\]]*\]|.", lambda token: _to_regex(token[0]), glob)
        choices.append(("\0?" if "/" in glob else "(?!\0)(?:.*/)?") + body)
    return re.compile(f"(?:{'|'.join(choices)})(?:/|\\Z)", re.I | re.S) if globs else None


def _to_regex(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        return fnmatch.translate(token)[:-2]  # Without its end anchor.
    return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token)
