"""Which files a run takes: `--include`, `--exclude`, `--no-recursive`, `--raw` and `--shard`."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Sequence
from copy import copy
from pathlib import Path

from infer_cli.sources import names
from infer_cli.support.notes import note
from infer_cli.support.text import as_bytes, plural

_MOST_KINDS_SHOWN = 8


class Selection:
    """The filters of a search, and the counts of the files that it has passed over."""

    def __init__(
        self,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        no_recursive: bool = False,
        sort_into: Path | None = None,
        shard: tuple[int, int] | None = None,
        raw: bool = False,
        list_skipped: bool = False,
    ) -> None:
        self._include, self._exclude = _pattern(include), _pattern(exclude)
        self.is_recursive, self._shard, self.takes_raw = not no_recursive, shard, raw
        self._sort_into = sort_into and os.path.realpath(sort_into)
        self._lists_skipped, self.passed_over = list_skipped, Counter[str]()

    def silent_copy(self) -> "Selection":
        """Return the same filters, for a second search whose findings are not to be told again."""
        other = copy(self)
        other._lists_skipped, other.passed_over = False, Counter()
        return other

    def pass_over(self, name: str, kind: str = "left out") -> None:
        self.passed_over[kind] += 1
        if self._lists_skipped:
            note(f"passed over {name} ({kind})")

    def passed_over_text(self) -> str:
        """Count the files that were passed over, by kind. Return "" if there were none."""
        if not (total := self.passed_over.total()):
            return ""
        kinds = self.passed_over.most_common(_MOST_KINDS_SHOWN)
        if others := total - sum(count for _, count in kinds):
            kinds.append(("other", others))
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        hints = {
            "camera RAW": "--raw takes RAW files",
            "archive or table": "name an archive or table to read it",
        }
        remedies = "".join(f"; {hint}" for kind, hint in hints.items() if kind in self.passed_over)
        return f"passed over {plural(total, 'file')}: {counts}{remedies}"

    def objection(self, file_name: str, is_nested: bool = False) -> str | None:
        """Say what a file is, unless its name is that of an image which a search takes."""
        if (suffix := names.suffix_of(file_name)) in names.IMAGE_SUFFIXES:
            return None
        if suffix in names.RAW_SUFFIXES:
            return None if self.takes_raw else "camera RAW"
        if names.is_container(file_name):
            return "nested archive" if is_nested else "archive or table"
        return suffix or "without an extension"

    def takes_entry(self, inner: str, key: str, name: str, is_nested: bool = False) -> bool:
        """Judge a file in a listing that has whole paths, as an archive's and a bucket's do."""
        if "/" in inner and not self.is_recursive:
            return False
        is_hidden = any(map(names.is_hidden, inner.split("/")))
        kind = "hidden" if is_hidden else self.objection(inner, is_nested)
        if not kind and self.takes_file(inner, key, name):
            return True
        self.pass_over(name, kind or "left out")
        return False

    def is_sorting_folder(self, path: str) -> bool:
        return bool(self._sort_into) and os.path.realpath(path) == self._sort_into

    def takes_folder(self, inner: str, path: str) -> bool:
        """Whether to enter a subfolder. `inner` is the way to it from the named folder."""
        if not self.is_recursive or (self._exclude and self._exclude.match(inner)):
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
        if self.takes_raw:  # A RAW file stays with its JPEG.
            key = os.path.splitext(key)[0]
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
