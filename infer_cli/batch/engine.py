"""Classifying in this process: from a batch's bytes to its results."""

import math
import threading
from collections.abc import Sequence
from functools import cached_property

from infer_cli.batch import planning, reading
from infer_cli.batch.classifier import Asked, Classifier, Engine, Facts, Plan
from infer_cli.batch.finding import Source
from infer_cli.batch.ranking import rank
from infer_cli.batch.records import Result
from infer_cli.classifier.task import Task
from infer_cli.context import Context
from infer_cli.cpus import usable_cpus
from infer_cli.errors import Error, ImageError
from infer_cli.model import Model
from infer_cli.notes import note
from infer_cli.preprocess.checks import Array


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
        size = planning.batch_size(task, asked.batch_size)
        if asked.batch_size not in (None, size):
            note(f"--batch-size has no effect: this model takes {size} at a time")
        self.streams = streams_for(task, threads, asked.batch_size, few)
        self.model = model = Model.build(task.graph, context, streams=self.streams)
        self._free_streams = threading.Semaphore(self.streams)
        if size > 1 and not task.image.batch and not planning.batches_agree(task, model, size):
            if asked.batch_size:
                note("the model does not give the same answers in a batch, so it runs without")
            size = 1
        self.plan = Plan(model.device, model._runs_on, model.precision, threads, size)

    def classify(
        self, batch: Sequence[Source], contents: Sequence[bytes | None], asked: Asked
    ) -> list[Result]:
        outcomes = [reading.tensor(self.task, *pair) for pair in zip(batch, contents)]
        samples = [outcome for outcome in outcomes if not isinstance(outcome, ImageError)]
        top_k = min(asked.top_k, self.task.output.classes or asked.top_k)
        rankings = iter(rank(self.task, self._predict(samples), top_k) if samples else ())
        results, least = [], asked.min_score
        for source, outcome in zip(batch, outcomes):
            if isinstance(outcome, ImageError):
                results.append(Result(source.path, (), str(outcome), outcome.kind))
            elif top := next(rankings):
                unsure = least is not None and (top[0].score or 0) < least
                results.append(Result(source.path, top, unsure=unsure))
            else:
                message = "the model gave NaN or infinite scores"
                results.append(Result(source.path, (), message, "invalid_scores"))
        return results

    def close(self) -> None:
        self.model.close()

    def _predict(self, samples: Sequence[Array]) -> Array:
        # A short batch is padded even where the model allows any size: with one shape, memory
        # stays flat and an image's scores do not depend on which others failed.
        batch = self.task.stack(samples, self.plan.batch_size)
        with self._free_streams:
            outputs = self.model.predict([batch])
        return self.task.output.rows(outputs, self.plan.batch_size)[: len(samples)]
