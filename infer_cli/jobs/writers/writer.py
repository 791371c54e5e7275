"""The interface of a record format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from infer_cli.spec.results import Result


@dataclass(eq=False, repr=False)
class Writer(ABC):
    """Turns results into text. Its fields are what is known before the first result."""

    top_k: int = 1
    marks_unsure: bool = False
    on_terminal: bool = False
    labels: Sequence[str] = ()
    classes: int = 1
    gives_probabilities: bool = True
    names: Sequence[str] | None = None  # Those of all the inputs, if they are known.
    is_multi_label: bool = False
    known: Mapping[str, Sequence[int]] | None = None  # The true classes, by the input's name.
    known_labels: Sequence[str] = ()

    def known_fields(self, path: str) -> dict[str, Any]:
        """Return the fields for an input's true classes, if the job has any.

        `--truth` gives no weight to their names, so it takes a corrected `label` instead.
        """
        if self.known is None:
            return {}
        indices, labels, names = self.known.get(path), None, self.known_labels
        if indices is not None:
            labels = [names[i] if i < len(names) else str(i) for i in indices]
        if self.is_multi_label:
            return {"known_labels": labels}
        return {"known_index": indices and indices[0], "known_label": labels and labels[0]}

    def header(self) -> str:
        return ""

    @abstractmethod
    def record(self, result: Result) -> str:
        """Return whole lines, or "" if this format leaves the result out."""

    def assemble(self, lines: Iterable[bytes], file: IO[bytes]) -> None:
        """Make a whole file from the lines of the header and of all the records."""
        file.writelines(lines)


def rounded(score: float | None) -> float | None:
    """Keep six significant digits."""
    return None if score is None else float(f"{score:.6g}")
