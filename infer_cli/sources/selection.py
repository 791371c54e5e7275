"""Which of the files that are found a run takes."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from infer_cli.support.text import as_bytes


class Selection:
    def __init__(
        self,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        recursive: bool = True,
        left_out: Path | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self._include, self._exclude = _pattern(include), _pattern(exclude)
        self._recursive = recursive
        self._left_out = left_out and os.path.realpath(left_out)
        self._shard = shard

    def takes_folder(self, inner: str, path: str) -> bool:
        if not self._recursive or (self._exclude and self._exclude.match(inner)):
            return False
        return not self._left_out or os.path.realpath(path) != self._left_out

    def takes_file(self, *spellings: str) -> bool:
        """Globs are tried on each way to write the path, from the innermost outwards."""
        if self._exclude and self._matches(self._exclude, spellings):
            return False
        return not self._include or self._matches(self._include, spellings)

    @staticmethod
    def _matches(pattern: re.Pattern[str], spellings: Sequence[str]) -> bool:
        inner, *others = spellings
        # Only a glob with a slash is held against the folders above the one that was named.
        outer = (pattern.match(f"\0{other.removeprefix('./')}") for other in others)
        return bool(pattern.match(inner)) or any(outer)

    def in_shard(self, relative: str) -> bool:
        if self._shard is None:
            return True
        from hashlib import sha256

        number, count = self._shard
        return int.from_bytes(sha256(as_bytes(relative)).digest()[:8]) % count == number - 1


def _pattern(globs: Sequence[str]) -> re.Pattern[str] | None:
    """A glob without a slash matches a name at any depth, and a folder stands for all in it."""
    choices = []
    for glob in globs:
        glob = glob.removeprefix("./").rstrip("/")
        body = "".join(map(_piece, re.findall(r"\*\*/?|\[.[^\]]*\]|.", glob, re.DOTALL)))
        choices.append(("\0?" if "/" in glob else "(?!\0)(?:.*/)?") + body)
    return re.compile(f"(?:{'|'.join(choices)})(?:/|\\Z)", re.I | re.S) if globs else None


def _piece(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        return fnmatch.translate(token)[:-2]  # Without its end anchor.
    return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token)
