"""The runner for a Ray cluster: each actor runs a local runner on chunks of the sources."""

import logging
import os
import pickle
import signal
import sys
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.errors import Error, install_hint
from infer_cli.runners.runner import Batches, BatchPlan, Runner, RunOptions
from infer_cli.runners.screening import screened
from infer_cli.runners.starting import start_runner
from infer_cli.sources.source import Source, Sources
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec

_CHUNK = 32
_CHUNKS_AHEAD_PER_ACTOR = 8
_MOST_ATTEMPTS = 5  # Ray itself would retry a chunk that kills its worker for ever.


class ActorPlan(NamedTuple):
    """How many actors there are, and what each one gets."""

    actors: int
    device: str
    cpus: int
    gpus: int
    chunk_size: int


def plan_actors(plan: BatchPlan, threads: int | None, cpus: int, gpus: int) -> ActorPlan:
    """Divide a cluster's processors and cards among actors."""
    if DeviceInfo(plan.device).kind != "cuda":
        return ActorPlan(max(1, cpus // (threads or 1)), plan.device, threads or 1, 0, _CHUNK)
    if not gpus:
        raise Error("the Ray cluster has no GPU", hint="use --device cpu")
    # Ray shows each actor only its own card. A chunk has to keep all of its workers busy.
    cpus_each = threads or max(1, cpus // gpus)
    actors = max(1, min(gpus, cpus // cpus_each))
    return ActorPlan(actors, "cuda", cpus_each, 1, 4 * plan.workers * plan.batch_size)


class RayRunner(Runner):
    """The address `local` starts a cluster on this machine, which ends when the runner closes.

    `plan` is that of a local runner, whose device and precision every actor then uses.
    """

    def __init__(
        self, address: str, spec: Spec, context: Context, options: RunOptions, plan: BatchPlan
    ) -> None:
        with ExitStack() as cleanup:
            # Ray prints news of its workers to sys.stdout. Records do not go through that object.
            cleanup.enter_context(redirect_stdout(sys.stderr))
            self._ray = _connect(address)
            cleanup.callback(self._ray.shutdown)
            resources = self._ray.cluster_resources()
            self._cpus, gpus = max(1, int(resources.get("CPU", 1))), int(resources.get("GPU", 0))
            self._actors = actors = plan_actors(plan, context.threads, self._cpus, gpus)
            self._cleanup = cleanup.pop_all()
        self.plan, self._window = plan, actors.chunk_size * _CHUNKS_AHEAD_PER_ACTOR * actors.actors
        context = context.pinned_to(actors.device, plan.precision).replace(threads=actors.cpus)
        self._actor_arguments = spec, context, options

    @property
    def window(self) -> int:
        return self._window

    def run(self, sources: Sources) -> Batches:
        ray, size = self._ray, self._actors.chunk_size
        everything = [source.portable() for source in sources if source]
        if not (chunks := [everything[n : n + size] for n in range(0, len(everything), size)]):
            return
        items = [{"number": n, "sources": pickle.dumps(chunk)} for n, chunk in enumerate(chunks)]
        actors = min(len(chunks), self._actors.actors)
        attempts = ray.remote(num_cpus=0)(_AttemptCounter).remote()
        dataset = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Actor,
            fn_constructor_args=(*self._actor_arguments, attempts),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
            num_cpus=min(self._actors.cpus, self._cpus),
            num_gpus=self._actors.gpus,
        )
        try:
            for block in dataset.iter_batches(batch_size=None):
                for number, data in zip(block["number"], block["results"]):
                    if isinstance(results := pickle.loads(data), Error):
                        raise results
                    yield list(zip(chunks[number], results, strict=True))
        except ray.exceptions.RayError as error:
            hint = "go on with --resume"
            raise Error(f"the run on Ray failed: {_first_line(error)}", hint=hint) from error

    def close(self) -> None:
        self._cleanup.close()


def _connect(address: str) -> Any:
    """Connect quietly, and return the `ray` module."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    try:
        import ray
        import ray.data
    except ImportError:
        raise Error("--ray needs the ray extra", hint=install_hint("ray")) from None
    our_handler = signal.getsignal(signal.SIGTERM)
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    settings: dict[str, Any] = local if address == "local" else {}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **settings)
    except Exception as error:  # It fails in many ways, each with a type of its own.
        raise Error(f"cannot connect to Ray at {address}: {_first_line(error)}") from error
    finally:
        signal.signal(signal.SIGTERM, our_handler)
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    data = ray.data.DataContext.get_current()
    data.execution_options.preserve_order = True
    data.enable_progress_bars = data.print_on_execution_start = False
    return ray


class _AttemptCounter:
    """Counts how often each chunk has been begun. As an actor of its own, it outlives a worker."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def begin(self, chunk: int) -> int:
        self._counts[chunk] += 1
        return self._counts[chunk]


class _Actor:
    """Errors are returned and not raised, since Ray would only start the actor again."""

    def __init__(self, spec: Spec, context: Context, options: RunOptions, attempts: Any) -> None:
        self._spec, self._attempts = spec, attempts
        self._runner: Runner | Error
        try:
            self._runner = start_runner(spec, context, options, None)
        except Error as error:
            hint = "every node needs the model and the images at the same paths"
            self._runner = Error(f"on a Ray worker: {error}", hint=hint)

    def __call__(self, block: dict[str, Any]) -> dict[str, Any]:
        chunks = zip(block["number"].tolist(), map(pickle.loads, block["sources"]))
        results = [pickle.dumps(self._classify(number, chunk)) for number, chunk in chunks]
        return {"number": block["number"], "results": np.array(results, object)}

    def _classify(self, number: int, chunk: list[Source]) -> list[Result] | Error:
        import ray

        if isinstance(self._runner, Error):
            return self._runner
        if (attempt := ray.get(self._attempts.begin.remote(number))) > _MOST_ATTEMPTS:
            return Error(f"Ray workers keep dying on the files from {chunk[0].name} on")
        sources = screened(chunk, self._spec.preprocessor, len(chunk)) if attempt > 1 else [*chunk]
        try:
            return [result for batch in self._runner.run(sources) for _, result in batch]
        except Error as error:
            return error


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
