"""Classifying in this process: from a batch's bytes to its results."""

import math
from collections.abc import Sequence
from functools import cached_property

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import Error, ImageError
from infer_cli.runners import planning
from infer_cli.runners.runner import Asked, Classifier, Engine, Facts, Plan
from infer_cli.runners.threads import ranker_for
from infer_cli.sources.finder import Source
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import usable_cpus


class Local(Classifier):
    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def spec(self) -> Spec:
        return self._spec

    @cached_property
    def facts(self) -> Facts:
        spec = self._spec
        output = spec.output  # A model that is no classifier is refused before anything is guessed.
        return Facts(
            model=spec.graph.digest,
            recipe=spec.recipe.tables(),
            max_bytes=spec.recipe.decode.max_bytes,
            labels=list(spec.labels.names),
            scores=spec.scores,
            output_name=output.tensor.name,
            classes=output.classes,
            batch_size=planning.batch_size(spec, None),
            files=[*map(str, (*spec.graph.files, *spec.files_beside))],
        )

    def start(self, context: Context, asked: Asked, few: int | None) -> "LocalEngine":
        return LocalEngine(self._spec, context, asked, few)


def check_asked(spec: Spec, asked: Asked) -> None:
    if asked.top_k < 1:
        raise Error(f"top_k must be at least 1, not {asked.top_k}")
    _ = spec.output, spec.recipe, spec.labels, spec.scores
    if asked.min_score is not None and spec.output.meaning == "indices":
        raise Error("--min-score needs scores, and this model gives only a class index")
    if (asked.min_score or 0) > 1 and spec.scores != "raw":
        raise Error(f"--min-score is {asked.min_score:g}, but scores run from 0 to 1")


def streams_for(spec: Spec, threads: int, batch_size: int | None, few: int | None) -> int:
    # Waking other threads would cost a small model more than they save.
    if few is None or planning.is_small(spec):
        return threads
    return planning.stream_count(math.ceil(few / planning.batch_size(spec, batch_size)), threads)


class LocalEngine(Engine):
    """Everything that can stop a run from starting happens in the constructor."""

    def __init__(self, spec: Spec, context: Context, asked: Asked, few: int | None = None) -> None:
        check_asked(spec, asked)
        self.spec = spec
        threads = context.threads or usable_cpus()
        self.streams = streams_for(spec, threads, asked.batch_size, few)
        self.model = model = Model.build(spec.graph, context, streams=self.streams)
        self.ranker = ranker = ranker_for(spec, model, threads, self.streams, asked.batch_size)
        self.threads, self.reads_files = threads, ranker.reads_files
        self.plan = Plan(
            model.device, model.runs_on, model.precision, ranker.workers, ranker.batch_size
        )

    def classify(
        self, batch: Sequence[Source], contents: Sequence[bytes | None], asked: Asked
    ) -> list[Result]:
        top_k, least = min(asked.top_k, self.spec.output.classes or asked.top_k), asked.min_score
        results = []
        for source, top in zip(batch, self.ranker.rank(batch, contents, top_k), strict=True):
            if isinstance(top, ImageError):
                results.append(Result(source.path, (), str(top), top.kind))
            elif top:
                unsure = least is not None and (top[0].score or 0) < least
                results.append(Result(source.path, top, unsure=unsure))
            else:
                message = "the model gave NaN or infinite scores"
                message += "; try --precision fp32" * (self.plan.precision == "fp16")
                results.append(Result(source.path, (), message, "invalid_scores"))
        return results

    def close(self) -> None:
        self.ranker.close()
        self.model.close()
