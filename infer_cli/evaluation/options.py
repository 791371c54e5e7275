"""`EvalOptions`: what an evaluation compares with, and what it gates on."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class EvalOptions:
    """Each field is the option of that name."""

    truth: Path | None = None
    baseline: Path | None = None
    min_top1: float | None = None
    min_top5: float | None = None
    min_recall: float | None = None
    max_drop: float | None = None
    max_changed: int | None = None
    junit: Path | None = None
    summary: Path | None = None
    save_recipe: Path | None = None

    @property
    def needs_truth(self) -> bool:
        limits = (self.min_top1, self.min_top5, self.min_recall, self.max_drop)
        return not self.baseline or any(limit is not None for limit in limits)
