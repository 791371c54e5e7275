"""The interface of a record format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from infer_cli.spec.results import Result


@dataclass(eq=False, repr=False)
class Writer(ABC):
    """Turns results into text. Its fields are what is known before the first result."""

    top_k: int = 1
    marks_unsure: bool = False
    on_terminal: bool = False
    labels: Sequence[str] = ()
    classes: int = 1
    names: Sequence[str] = ()  # The names of all the inputs, if there are only a few.

    def header(self) -> str:
        return ""

    @abstractmethod
    def record(self, result: Result) -> str:
        """Return whole lines, or "" if this format leaves the result out."""


def rounded(score: float | None) -> float | None:
    """Keep six significant digits."""
    return None if score is None else float(f"{score:.6g}")
