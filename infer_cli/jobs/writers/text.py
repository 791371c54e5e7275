"""Records as text: in columns on a terminal, and otherwise separated by tabs."""

from typing import Any

from infer_cli.jobs.writers.writer import Writer
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.tables import padded, width
from infer_cli.support.text import escaped

_WIDEST_LABEL = 32


class TextWriter(Writer):
    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        if self.on_terminal:
            self._path_width = max((width(escaped(name)) for name in self.names), default=0)
            self._index_width = len(str(self.classes - 1))
            widest_label = max(map(width, self.labels), default=self._index_width)
            self._label_width = min(_WIDEST_LABEL, widest_label)

    def record(self, result: Result) -> str:
        path = escaped(result.path)
        if not self.on_terminal:
            end = "\tunsure\n" if result.unsure else "\n"
            lines = (f"{path}\t{p.index}\t{escaped(p.label)}\t{_score(p)}{end}" for p in result.top)
            return "".join(lines)
        self._path_width = max(self._path_width, width(path))
        return "".join(
            f"{padded('' if rank else path, self._path_width)}  {p.index:>{self._index_width}}  "
            f"{padded(escaped(p.label), self._label_width)}  {_score(p)}"
            f"{'  unsure' if result.unsure and not rank else ''}\n"
            for rank, p in enumerate(result.top)
        )


class MindSporeWriter(Writer):
    """The lines that MindSpore's inference sample prints."""

    def record(self, result: Result) -> str:
        return f"Image: {escaped(result.path)} infer result: {result.index}\n" if result.top else ""


def _score(prediction: Prediction) -> str:
    return "" if prediction.score is None else f"{prediction.score:.4f}"
