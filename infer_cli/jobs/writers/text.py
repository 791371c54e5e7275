"""Records as text: in columns on a terminal, and otherwise separated by tabs."""

import os
from typing import Any

from infer_cli.jobs.writers.writer import Writer
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.files import STDOUT
from infer_cli.support.tables import padded, width
from infer_cli.support.text import escaped

_LABEL_WIDTH = 32  # A label is shortened only if it is wider than this, and the line is too long.
_SCORE_WIDTH, _RAW_SCORE_WIDTH = len("0.0000"), len("-000.0000")


class TextWriter(Writer):
    """On a terminal, the path comes last if the longest one is not known beforehand."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        if self.on_terminal:
            self._path_width = max((width(escaped(name)) for name in self.names or ()), default=0)
            self._index_width = len(str(self.classes - 1))
            self._score_width = _SCORE_WIDTH if self.gives_probabilities else _RAW_SCORE_WIDTH
            widest = max((width(escaped(name)) for name in self.labels), default=self._index_width)
            taken = (self._path_width or _LABEL_WIDTH) + self._index_width + self._score_width + 6
            room = os.get_terminal_size(STDOUT).columns - taken
            self._label_width = min(widest, max(_LABEL_WIDTH, room))

    def record(self, result: Result) -> str:
        path = escaped(result.path)
        if not self.on_terminal:
            end = "\tunsure\n" if result.unsure else "\n"
            lines = [f"{path}\t{p.index}\t{escaped(p.label)}\t{_score(p)}{end}" for p in result.top]
            return "".join(lines)
        return "".join(
            self._in_columns("" if rank else path, prediction, result.unsure and not rank)
            for rank, prediction in enumerate(result.top)
        )

    def _in_columns(self, path: str, prediction: Prediction, unsure: bool) -> str:
        label = escaped(prediction.label)
        while width(label) > self._label_width:
            label = label.removesuffix("…")[:-1] + "…"
        cells = [
            f"{prediction.index:>{self._index_width}}",
            padded(label, self._label_width),
            f"{_score(prediction):>{self._score_width}}",
            *([padded("unsure" if unsure else "", len("unsure"))] if self.marks_unsure else []),
        ]
        cells = [*cells, path] if self.names is None else [padded(path, self._path_width), *cells]
        return "  ".join(cells).rstrip() + "\n"


class MindSporeWriter(Writer):
    """The lines that MindSpore's inference sample prints."""

    def record(self, result: Result) -> str:
        return f"Image: {escaped(result.path)} infer result: {result.index}\n" if result.top else ""


def _score(prediction: Prediction) -> str:
    return "" if prediction.score is None else f"{prediction.score:.4f}"
