"""Classifying in this process: from a batch's bytes to its results."""

import math
from collections.abc import Sequence
from functools import cached_property

from infer_cli.batch import planning
from infer_cli.batch.classifier import Asked, Classifier, Engine, Facts, Plan
from infer_cli.batch.finding import Source
from infer_cli.batch.rankers import ranker_for
from infer_cli.batch.records import Result
from infer_cli.classifier.task import Task
from infer_cli.context import Context
from infer_cli.cpus import usable_cpus
from infer_cli.errors import Error, ImageError
from infer_cli.model import Model


class Local(Classifier):
    def __init__(self, task: Task) -> None:
        self._task = task

    def task(self) -> Task:
        return self._task

    @cached_property
    def facts(self) -> Facts:
        task = self._task
        output = task.output  # A model that is no classifier is refused before anything is guessed.
        return Facts(
            model=task.graph._origin.digest,
            recipe=task.recipe.tables(),
            max_bytes=task.recipe.decode.max_bytes,
            labels=list(task.labels.names),
            scores=task.scores,
            output_name=output.tensor.name,
            classes=output.classes,
            batch_size=planning.batch_size(task, None),
            files=[*map(str, (*task.graph._origin.files, *task.files_beside))],
        )

    def start(self, context: Context, asked: Asked, few: int | None) -> "LocalEngine":
        return LocalEngine(self._task, context, asked, few)


def check_asked(task: Task, asked: Asked) -> None:
    if asked.top_k < 1:
        raise Error(f"top_k must be at least 1, not {asked.top_k}")
    _ = task.output, task.recipe, task.labels, task.scores
    if asked.min_score is not None and task.output.meaning == "indices":
        raise Error("--min-score needs scores, and this model gives only a class index")
    if (asked.min_score or 0) > 1 and task.scores != "raw":
        raise Error(f"--min-score is {asked.min_score:g}, but scores run from 0 to 1")


def streams_for(task: Task, threads: int, batch_size: int | None, few: int | None) -> int:
    # Waking other threads would cost a small model more than they save.
    if few is None or planning.is_small(task):
        return threads
    return planning.stream_count(math.ceil(few / planning.batch_size(task, batch_size)), threads)


class LocalEngine(Engine):
    """Everything that can stop a run from starting happens in the constructor."""

    def __init__(self, task: Task, context: Context, asked: Asked, few: int | None = None) -> None:
        check_asked(task, asked)
        self.task = task
        threads = context.threads or usable_cpus()
        self.streams = streams_for(task, threads, asked.batch_size, few)
        self.model = model = Model.build(task.graph, context, streams=self.streams)
        self.ranker = ranker = ranker_for(task, model, threads, self.streams, asked.batch_size)
        self.threads, self.reads_files = threads, ranker.reads_files
        self.plan = Plan(
            model.device, model._runs_on, model.precision, ranker.workers, ranker.batch_size
        )

    def classify(
        self, batch: Sequence[Source], contents: Sequence[bytes | None], asked: Asked
    ) -> list[Result]:
        top_k, least = min(asked.top_k, self.task.output.classes or asked.top_k), asked.min_score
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
