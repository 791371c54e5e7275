"""What the runners whose model is in this process have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from infer_cli.devices.model import Model
from infer_cli.errors import ImageError
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.loop import LoopRunner
from infer_cli.runners.runner import BatchPlan, RunOptions
from infer_cli.sources.source import Source
from infer_cli.spec.results import (
    Answer,
    EmbeddingResult,
    Ranking,
    Result,
    ScoredRanking,
    ScoredResult,
)
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array


class LocalRunner(LoopRunner):
    def __init__(
        self, spec: Spec, model: Model, options: RunOptions, workers: int, batch_size: int
    ) -> None:
        plan = BatchPlan(model.device, model.runs_on, model.precision, workers, batch_size)
        super().__init__(plan, options)
        self.spec, self.model = spec, model

    @abstractmethod
    def rank(
        self, batch: Sequence[Source], top_k: int, on_stage: OnStage | None
    ) -> list["Answer | ImageError"]:
        """Return each source's best classes, or why it could not be decoded."""

    @abstractmethod
    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        """Return a function that runs the model alone on one batch of these, for timing."""

    def classify(
        self, batch: Sequence[Source], options: RunOptions, on_stage: OnStage | None = None
    ) -> list[Result]:
        top_k = min(options.top_k, self.spec.classes or options.top_k)
        outcomes = self.rank(batch, top_k, on_stage)
        return to_results(batch, outcomes, options.min_score, self.plan.precision)

    def release(self) -> None:
        self.model.close()


def to_results(
    batch: Sequence[Source],
    outcomes: Sequence["Answer | ImageError"],
    min_score: float | None,
    precision: str = "fp32",
) -> list[Result]:
    def is_unsure(top: Ranking) -> bool:
        return min_score is not None and (top[0].score or 0) < min_score

    results: list[Result] = []
    for source, top in zip(batch, outcomes, strict=True):
        if isinstance(top, ImageError):
            results.append(Result(source.name, (), str(top), top.kind))
        elif not isinstance(top, tuple):
            results.append(EmbeddingResult(source.name, embedding=top))
        elif isinstance(top, ScoredRanking):
            unsure = is_unsure(top.top)
            results.append(ScoredResult(source.name, top.top, unsure=unsure, scores=top.scores))
        elif top:
            results.append(Result(source.name, top, unsure=is_unsure(top)))
        else:
            remedy = "" if precision == "fp32" else "; try --precision fp32"
            message = f"the model gave NaN or infinite scores{remedy}"
            results.append(Result(source.name, (), message, "invalid_scores"))
    return results
