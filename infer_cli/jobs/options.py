"""`JobOptions`: what a job does with its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class JobOptions(NamedTuple):
    """The fields without a description are the options of the same names."""

    output: Path | None = None
    format: str | None = None
    """With neither this nor `output`, no records are written. With only this, they go to stdout."""
    resume: bool = False
    overwrite: bool = False
    report: Path | None = None
    sort_into: Path | None = None
    sort_mode: str | None = None
    xmp: bool = False
    inbox: bool = False
    shard: tuple[int, int] | None = None
    fail_fast: bool = False
    known: Mapping[str, Sequence[int]] | None = None
    """The true classes of the inputs, by name, to go into their records."""
    known_labels: Sequence[str] = ()
    """The names of those classes."""
    must_finish: bool = False
    """Whether the caller needs every result, even if the reader of the records goes away."""
    may_approximate: bool = True
    """Whether the job's size may decide its device and its precision."""

    @property
    def needs_own_files(self) -> bool:
        """Whether every input has to be a file on this machine."""
        return self.xmp or self.sort_mode in ("move", "symlink")
