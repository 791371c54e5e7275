"""What the service does for each request. docs/service.md lists them."""

import itertools
import json
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from infer_cli.devices import choosing, registry
from infer_cli.devices.context import Context
from infer_cli.devices.interface import Config
from infer_cli.devices.model import Model
from infer_cli.devices.service import tensors
from infer_cli.devices.service.wire import Block, Message
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.models.loading import load
from infer_cli.runners import batching
from infer_cli.runners.local import LocalRunner
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import check_min_score, start_runner
from infer_cli.server.model_cache import ModelCache, ResolvedModel
from infer_cli.server.pool import Blueprint, ModelPool, PrioritySemaphore
from infer_cli.sources.source import BytesSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note

Reply = tuple[Message, list[Block]]

_WORKING_BYTES = 4 << 20
_FEATURES_PER_VALUE = 32  # A typical network's peak activations, for each value of its input.
_COPIES_OF_A_BATCH = 2


@dataclass
class Session:
    """One client's state, shared by its connections."""

    connections: int = 0
    handles: dict[int, Any] = field(default_factory=dict)
    graph: Graph | None = None
    """The graph that it sent last, since it asks for refusals and then prepares the same one."""
    digest: str | None = None  # The client's digest of that graph.
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def keep(self, value: object) -> int:
        """Store a value, and return the handle by which the client refers to it."""
        self.handles[number := next(self._numbers)] = value
        return number


class Host:
    """Owns the devices and the warm models. Requests come in on several threads."""

    def __init__(self, context: Context, memory_cap: int) -> None:
        self._threads = context.threads or usable_cpus()
        self._models, self._pool = ModelCache(), ModelPool(memory_cap)
        self._turns = PrioritySemaphore(self._threads)
        usable, failures = [], list[DeviceError]()
        for info in registry.candidates(context.devices):
            if info.kind == "service":
                raise DeviceError("a service cannot host another", "invalid_config")
            try:
                device = registry.open_device(info)
                choosing.configure(device, context)
                choosing.require_online(device, info)
                usable.append((info, device))
            except DeviceError as error:
                failures.append(error)
        if not usable:
            raise registry.combined_error(failures)
        for failure in failures:
            note(str(failure))
        self._devices = [device for _, device in usable]
        self._context = context.replace(devices=[info for info, _ in usable], threads=self._threads)
        first = self._devices[0].description
        precisions = sorted(first.precisions, key=lambda name: name != context.precision)
        self.description = replace(first, name=str(usable[0][0]), precisions=tuple(precisions))
        self.operations: dict[str, Callable[[Session, Message, list[bytearray]], Reply]] = {
            "status": self._status,
            "open": self._open,
            "start": self._start,
            "classify": self._classify,
            "refusals": self._refusals,
            "prepare": self._prepare,
            "run": self._run,
            "timings": self._timings,
            "release": self._release,
        }

    def hello(self) -> Message:
        description = asdict(self.description)
        return {"description": description, "threads": self._threads, "pid": os.getpid()}

    def _status(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        sizes = self._pool.sizes()
        status = "busy" if self._turns.busy else self._devices[0].status()
        usage = {"models": len(sizes), "memory": sum(sizes), "cap": self._pool.cap}
        return {"status": status, **usage}, []

    def _context_for(self, precision: str | None, performance_mode: str | None) -> Context:
        """Return the service's own context, with the settings that a client has asked for."""
        return self._context.replace(
            precision=precision or self._context.precision,
            performance_mode=performance_mode or self._context.performance_mode,
        )

    # From files' bytes to results.

    def _open(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        options = ModelOptions(request["model"], **request["choices"])
        key = bytes(blocks[0]) if blocks else None
        model = self._models.resolve(options, request["folder"], key)
        return {"handle": session.keep(model)}, [model.info]

    def _start(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        model: ResolvedModel = session.handles[request["handle"]]
        spec, options = model.spec, RunOptions(*request["asked"])
        check_min_score(spec, options.min_score)
        context = self._context_for(request["precision"], request["performance_mode"])
        # There are runners for one image and for many, so a model is in memory at most twice.
        streams = batching.streams_for(spec, self._threads, options.batch_size, request["few"])
        count = 1 if streams < self._threads else None
        blueprint = Blueprint(
            (model.digest, context, options.batch_size, count),
            _model_bytes(spec.graph) + self._batch_bytes(spec, options.batch_size, count),
            lambda: start_runner(spec, context, options, count),
        )
        with self._pool.use(blueprint) as runner:
            self._repeat_notes(blueprint)
            return {"handle": session.keep(blueprint), "plan": runner.plan}, []

    def _batch_bytes(self, spec: Spec, batch_size: int | None, count: int | None) -> int:
        """Estimate the host memory that the batches under way take."""
        values = batching.batch_size(spec, batch_size) * math.prod(spec.preprocessor.sample_shape)
        if self.description.type != "cpu":  # The feature maps are in the device's memory.
            return 4 * _COPIES_OF_A_BATCH * values
        return 4 * _FEATURES_PER_VALUE * values * (count or self._threads)

    def _classify(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        blueprint: Blueprint[LocalRunner] = session.handles[request["handle"]]
        batch = [BytesSource("", data=bytes(block)) for block in blocks]
        with self._pool.use(blueprint) as runner, self._turns.turn(request["priority"]):
            results = runner.classify(batch, RunOptions(*request["asked"]))
        answers = [(r.top, r.error, r.error_kind, r.unsure) for r in results]
        return {}, [json.dumps(answers).encode()]

    # From tensors to tensors.

    def _graph(self, session: Session, request: Message, blocks: list[bytearray]) -> Graph | None:
        """Return the graph that a request is about, or None if the client has yet to send it."""
        if name := request.get("name"):
            graph = from_memory(name, bytes(blocks[0])) if blocks else load(request["path"])
            session.graph = replace(graph, name=name)
            session.digest = request["digest"]
        return session.graph if session.digest == request["digest"] else None

    def _asked_precision(self, config: Config) -> str | None:
        """Return None for the default precision, which leaves each device to its own."""
        return None if config.precision == self.description.precisions[0] else config.precision

    def _refusals(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        if not (graph := self._graph(session, request, blocks)):
            return {"send": True}, []
        config = Config(**request["config"])
        # With a list of devices, a graph is refused only if it is refused by all.
        asked = self._asked_precision(config)
        capable = [d for d in self._devices if asked in (None, *d.description.precisions)]
        refusals = [device.refusals(graph, config) for device in capable or self._devices]
        return {}, [json.dumps(refusals[0] if all(refusals) else []).encode()]

    def _prepare(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        if not (found := self._graph(session, request, blocks)):
            return {"send": True}, []
        graph, config = found, Config(**request["config"])
        context = self._context_for(self._asked_precision(config), config.performance_mode)
        streams = self._threads if config.streams > 1 else 1
        private = config.profile and os.urandom(8)  # Timings are for one client.
        blueprint = Blueprint(
            (graph.digest, context, streams, private),
            _model_bytes(graph),
            lambda: Model(graph, choosing.choose_device(graph, context, streams, config.profile)),
        )
        with self._pool.use(blueprint) as model:
            self._repeat_notes(blueprint)
            facts = {"device": model.device, "precision": model.precision}
            return {"handle": session.keep(blueprint), **facts}, []

    def _run(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        blueprint: Blueprint[Model] = session.handles[request["handle"]]
        inputs, results = tensors.unpack(request["inputs"], iter(blocks)), list[Block]()
        with self._pool.use(blueprint) as model, self._turns.turn(request["priority"]):
            outputs = dict(zip((output.name for output in model.outputs), model.predict(inputs)))
        layout = json.dumps(tensors.pack(outputs, results)).encode()
        return {}, [layout, *results]

    def _timings(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        blueprint: Blueprint[Model] = session.handles[request["handle"]]
        with self._pool.use(blueprint) as model:
            timings = model.executable.timings()
        self._pool.drop(blueprint.key)
        return {}, [json.dumps(timings).encode()]

    def _release(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        session.handles.pop(request["handle"], None)
        return {}, []

    def _repeat_notes(self, blueprint: Blueprint[Any]) -> None:
        """Give this client the notes from when the model was prepared, perhaps for another."""
        for text in self._pool.notes(blueprint):
            if not text.startswith("running on") or "because" in text:  # The client says which.
                note(text)


def _model_bytes(graph: Graph) -> int:
    """Estimate a prepared model's memory. One that has no file also keeps its serialized form."""
    weights: int = graph.summary["weight_bytes"]
    return int(weights * (3.25 if graph.secret else 1.25)) + _WORKING_BYTES
