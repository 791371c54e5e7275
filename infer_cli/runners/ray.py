"""The runner for a Ray cluster: each actor runs a local runner on chunks of the sources."""

import itertools
import logging
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.errors import Error, install_hint
from infer_cli.runners.runner import Batches, BatchPlan, Runner, RunOptions
from infer_cli.runners.screening import screened
from infer_cli.runners.starting import start_runner
from infer_cli.sources.fetched import ReadAhead
from infer_cli.sources.remote.stores import adopt_s3_settings, s3_settings
from infer_cli.sources.source import BytesSource, Source, Sources, Version
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec

_CHUNK = 32
_CHUNKS_AHEAD_PER_ACTOR = 8
_CHUNKS_AT_ONCE_PER_ACTOR = 2  # So that the next is there when it has finished one.
_MOST_BYTES_AHEAD = 512 << 20  # Of the images that the driver has to read for the actors.
_MOST_ATTEMPTS = 5  # For a chunk whose worker dies.

_Outcome = list[tuple[Result, Version | None]] | Error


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


@dataclass(eq=False)
class _Chunk:
    sources: list[Source]
    portable: list[Source]  # The same, as they are sent.
    size: int  # How many bytes of images are sent with them.
    attempts: int = 0
    outcome: _Outcome | None = None


class RayRunner(Runner):
    """The address `local` starts a cluster on this machine, which ends when the runner closes.

    `plan` is that of a local runner, whose device and precision every actor then uses.
    """

    reads_elsewhere = True

    def __init__(
        self, address: str, spec: Spec, context: Context, options: RunOptions, plan: BatchPlan
    ) -> None:
        with ExitStack() as cleanup:
            # Ray prints news of its workers to sys.stdout. Records do not go through that object.
            cleanup.enter_context(redirect_stdout(sys.stderr))
            self._ray = ray = _connect(address)
            cleanup.callback(ray.shutdown)
            resources = ray.cluster_resources()
            cpus, gpus = max(1, int(resources.get("CPU", 1))), int(resources.get("GPU", 0))
            self._actors = actors = plan_actors(plan, context.threads, cpus, gpus)
            self._cleanup = cleanup.pop_all()
        self.plan, self._max_bytes = plan, spec.recipe.decode.max_bytes
        context = context.pinned_to(actors.device, plan.precision).replace(threads=actors.cpus)
        self._arguments = spec, context, options, s3_settings()
        self._actor_class = ray.remote(
            num_cpus=min(actors.cpus, cpus),
            num_gpus=actors.gpus,
            max_restarts=-1,
        )(_Actor)
        self._started = 0
        self._free: deque[Any] = deque()  # An actor is here once for each chunk it has room for.
        self._calls: dict[Any, tuple[Any, _Chunk | None]] = {}  # None asks whether it is ready.
        self._unsent: deque[_Chunk] = deque()

    @property
    def window(self) -> int:
        return self._actors.chunk_size * _CHUNKS_AHEAD_PER_ACTOR * self._actors.actors

    def run(self, sources: Sources) -> Batches:
        """Only so many chunks are under way, so the driver never holds the whole listing."""
        under_way: deque[_Chunk] = deque()
        most = _CHUNKS_AHEAD_PER_ACTOR * self._actors.actors

        def is_full() -> bool:
            return len(under_way) >= most or sum(c.size for c in under_way) > _MOST_BYTES_AHEAD

        for chunk in self._chunks(sources):
            if chunk:
                under_way.append(chunk)
                self._unsent.append(chunk)
                self._start_an_actor()
                self._exchange(wait=False)
            while under_way and (not chunk or is_full() or under_way[0].outcome):
                while not (outcome := under_way[0].outcome):
                    self._exchange(wait=True)
                if isinstance(outcome, Error):
                    raise outcome
                finished = under_way.popleft().sources
                for source, (_, version) in zip(finished, outcome, strict=True):
                    source.take_version(version)
                yield [(source, result) for source, (result, _) in zip(finished, outcome)]

    def close(self) -> None:
        self._cleanup.close()

    def _chunks(self, sources: Sources) -> Iterator[_Chunk | None]:
        """Yield chunks, and None at each pause and at the end."""
        chunk, most_bytes = _Chunk([], [], 0), _MOST_BYTES_AHEAD // (2 * self._actors.actors)
        for source in itertools.chain(sources, [None]):
            if source:
                chunk.sources.append(source)
                chunk.portable.append(portable := source.portable(self._max_bytes))
                chunk.size += len(portable.data) if isinstance(portable, BytesSource) else 0
            is_full = len(chunk.sources) == self._actors.chunk_size or chunk.size > most_bytes
            if chunk.sources and (is_full or not source):
                yield chunk
                chunk = _Chunk([], [], 0)
            if not source:
                yield None

    def _start_an_actor(self) -> None:
        if self._started < self._actors.actors:
            self._started += 1
            actor = self._actor_class.remote(*self._arguments)
            for _ in range(_CHUNKS_AT_ONCE_PER_ACTOR):
                self._ask_if_ready(actor)

    def _ask_if_ready(self, actor: Any) -> None:
        """An actor gets no work before it answers, since the cluster may never find room for it."""
        self._calls[actor.ready.options(max_task_retries=_MOST_ATTEMPTS).remote()] = actor, None

    def _exchange(self, wait: bool) -> None:
        """Give chunks to the actors that have room, and take in the next answer."""
        ray = self._ray
        while self._unsent and self._free:
            chunk, actor = self._unsent.popleft(), self._free.popleft()
            chunk.attempts += 1
            self._calls[actor.classify.remote(chunk.portable, chunk.attempts > 1)] = actor, chunk
        for call in ray.wait([*self._calls], timeout=None if wait else 0)[0]:
            actor, sent = self._calls.pop(call)
            try:
                outcome = ray.get(call)
            except ray.exceptions.RayError as error:
                self._after_failure(sent, error)
                self._ask_if_ready(actor)
                continue
            self._free.append(actor)
            if sent:
                sent.outcome = outcome

    def _after_failure(self, chunk: _Chunk | None, error: Exception) -> None:
        lost = self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError
        if not chunk or not isinstance(error, lost):
            hint = "go on with --resume"
            raise Error(f"the run on Ray failed: {_first_line(error)}", hint=hint) from error
        if chunk.attempts < _MOST_ATTEMPTS:
            self._unsent.appendleft(chunk)
        else:
            chunk.outcome = Error(
                f"Ray workers keep dying on the files from {chunk.sources[0].name} on"
            )


def _connect(address: str) -> Any:
    """Connect quietly, and return the `ray` module."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    try:
        import ray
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
    return ray


class _Actor:
    """Errors are returned and not raised, since Ray would only start the actor again."""

    def __init__(
        self, spec: Spec, context: Context, options: RunOptions, settings: dict[str, str]
    ) -> None:
        adopt_s3_settings(settings)
        self._spec = spec
        self._runner: Runner | Error
        try:
            self._runner = start_runner(spec, context, options, None)
        except Error as error:
            hint = "every node needs the model at the same path, unless it is on the hub"
            self._runner = Error(f"on a Ray worker: {error}", hint=hint)

    def ready(self) -> None:
        pass

    def classify(self, chunk: list[Source], may_crash: bool) -> _Outcome:
        """`may_crash` says that a worker has died on this chunk before."""
        if isinstance(self._runner, Error):
            return self._runner
        try:
            sources = screened(chunk, self._spec.preprocessor, len(chunk)) if may_crash else chunk
            sources = ReadAhead(self._spec.recipe.decode.max_bytes).sources(sources)
            done = [pair for batch in self._runner.run([*filter(None, sources)]) for pair in batch]
        except Error as error:
            return error
        return [(result, s.version() if s.reading == "remote" else None) for s, result in done]


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
