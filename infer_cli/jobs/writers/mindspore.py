"""Records as the lines that MindSpore's inference sample prints."""

from infer_cli.jobs.writers.writer import Writer
from infer_cli.spec.results import Result
from infer_cli.support.text import escaped


class MindSporeWriter(Writer):
    def record(self, result: Result) -> str:
        return f"Image: {escaped(result.path)} infer result: {result.index}\n" if result.top else ""
