"""The same loop on Ray Data: each actor loads the model once, and takes chunks of sources."""

import logging
import os
import pickle
import signal
import sys
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.errors import Error, ModelError, install_hint
from infer_cli.models.loading import load
from infer_cli.runners.local import LocalEngine
from infer_cli.runners.loop import Done, Loop
from infer_cli.runners.runner import Asked, Plan
from infer_cli.runners.screening import screened
from infer_cli.sources.finder import STDIN, Source, Sources
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec

_CHUNK = 32
_CHUNKS_AHEAD_PER_ACTOR = 8
_MOST_ATTEMPTS = 5  # Ray itself would retry a chunk that kills its worker for ever.


class _Orders(NamedTuple):
    """What an actor needs. The driver has resolved it all, so that every worker agrees."""

    model: str
    key: bytes | None
    digest: str
    resolved: dict[str, Any]
    context: Context
    asked: Asked
    folder: str
    attempts: Any
    """A handle to the `_Attempts` actor."""


class Shares(NamedTuple):
    """How many actors there are, and what each gets."""

    actors: int
    device: str
    cpus: int
    gpus: int
    chunk: int

    @property
    def window(self) -> int:
        """The most inputs that are under way at once."""
        return self.chunk * _CHUNKS_AHEAD_PER_ACTOR * self.actors


def share_out(plan: Plan, threads: int | None, cpus: int, gpus: int) -> Shares:
    if DeviceInfo(plan.device).kind != "cuda":
        return Shares(max(1, cpus // (threads or 1)), plan.device, threads or 1, 0, _CHUNK)
    if not gpus:
        raise Error("the Ray cluster has no GPU", hint="use --device cpu")
    # Ray shows each actor only its own card. A chunk has to keep all of its workers busy.
    each = threads or max(1, cpus // gpus)
    actors = max(1, min(gpus, cpus // each))
    return Shares(actors, "cuda", each, 1, 4 * plan.workers * plan.batch_size)


class Cluster:
    """Connects on entry. `local` starts a cluster of its own, and ends it on exit."""

    def __init__(self, address: str) -> None:
        self._address = address

    def __enter__(self) -> Self:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        try:
            import ray
            import ray.data
        except ImportError:
            raise Error("--ray needs the ray extra", hint=install_hint("ray")) from None
        self._ray = ray
        handler = signal.getsignal(signal.SIGTERM)
        local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        settings: dict[str, Any] = local if self._address == "local" else {}
        # Ray prints news of its workers to sys.stdout. Records do not go through that object.
        self._stdout, sys.stdout = sys.stdout, sys.stderr
        try:
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR, **settings)
        except Exception as error:  # It fails in many ways, each with a type of its own.
            raise Error(f"cannot connect to Ray at {self._address}: {_gist(error)}") from error
        finally:
            signal.signal(signal.SIGTERM, handler)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        data = ray.data.DataContext.get_current()
        data.execution_options.preserve_order = True
        data.enable_progress_bars = data.print_on_execution_start = False
        self._cpus = max(1, int(ray.cluster_resources().get("CPU", 1)))
        self._gpus = int(ray.cluster_resources().get("GPU", 0))
        return self

    def __exit__(self, *exception: object) -> None:
        self._ray.shutdown()
        sys.stdout = self._stdout

    def share_out(self, plan: Plan, threads: int | None) -> Shares:
        return share_out(plan, threads, self._cpus, self._gpus)

    def run(
        self, spec: Spec, loop: Loop, context: Context, key: bytes | None, sources: Sources
    ) -> Generator[Done, None, None]:
        """Do what `loop` would."""
        shares, everything = self.share_out(loop.plan, context.threads), [*filter(None, sources)]
        size = shares.chunk
        loop.engine.close()
        if any(source.path == STDIN for source in everything):
            raise Error("--ray cannot read an image from stdin")
        if not (chunks := [everything[n : n + size] for n in range(0, len(everything), size)]):
            return
        name = spec.graph.name
        orders = _Orders(
            os.path.abspath(name) if spec.graph.files and os.path.exists(name) else name,
            key,
            spec.graph.digest,
            {part: getattr(spec, part) for part in ("recipe", "output", "labels", "scores")},
            context.pinned_to(shares.device, loop.plan.precision).replace(threads=shares.cpus),
            loop.asked,
            os.getcwd(),
            self._ray.remote(num_cpus=0)(_Attempts).remote(),
        )
        items = [{"number": n, "sources": pickle.dumps(chunk)} for n, chunk in enumerate(chunks)]
        actors = min(len(chunks), shares.actors)
        dataset = self._ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Actor,
            fn_constructor_args=(orders,),
            batch_size=None,
            compute=self._ray.data.ActorPoolStrategy(
                min_size=1, max_size=actors, initial_size=actors
            ),
            num_cpus=min(shares.cpus, self._cpus),
            num_gpus=shares.gpus,
        )
        try:
            for block in dataset.iter_batches(batch_size=None):
                for number, data in zip(block["number"], block["results"]):
                    if isinstance(results := pickle.loads(data), Error):
                        raise results
                    yield list(zip(chunks[number], results, strict=True))
        except self._ray.exceptions.RayError as error:
            hint = "go on with --resume"
            raise Error(f"the run on Ray failed: {_gist(error)}", hint=hint) from error


class _Attempts:
    """Counts how often each chunk has been begun, where that outlives a worker."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def begin(self, chunk: int) -> int:
        self._counts[chunk] += 1
        return self._counts[chunk]


class _Actor:
    def __init__(self, orders: _Orders) -> None:
        self._folder, self._attempts = orders.folder, orders.attempts
        self._loop: Loop | Error
        try:
            graph = load(orders.model, key=orders.key)
            if graph.digest != orders.digest:
                raise ModelError(f"{orders.model} is another model there")
            spec = Spec(graph, Choices())
            vars(spec).update(orders.resolved)
            self._recipe = spec.recipe
            self._loop = Loop(LocalEngine(spec, orders.context, orders.asked), orders.asked)
        except Error as error:  # Raised here, it would only have Ray start the actor again.
            hint = "every node needs the model and the images at the same paths"
            self._loop = Error(f"on a Ray worker: {error}", hint=hint)

    def __call__(self, block: dict[str, Any]) -> dict[str, Any]:
        chunks = zip(block["number"].tolist(), map(pickle.loads, block["sources"]))
        results = [pickle.dumps(self._classify(number, chunk)) for number, chunk in chunks]
        return {"number": block["number"], "results": np.array(results, object)}

    def _classify(self, number: int, chunk: list[Source]) -> object:
        import ray

        if isinstance(self._loop, Error):
            return self._loop
        placed: Sources = (s._replace(path=os.path.join(self._folder, s.path)) for s in chunk)
        if (attempt := ray.get(self._attempts.begin.remote(number))) > _MOST_ATTEMPTS:
            return Error(f"Ray workers keep dying on the files from {chunk[0].path} on")
        if attempt > 1:
            placed = screened(placed, self._recipe, len(chunk), lambda source: False)
        try:
            results = [result for done in self._loop.run(placed) for _, result in done]
        except Error as error:
            return error
        return [replace(result, path=source.path) for source, result in zip(chunk, results)]


def _gist(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
