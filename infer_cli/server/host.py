"""What the service does for each request."""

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
from infer_cli.runners import planning
from infer_cli.runners.local import LocalEngine, check_asked, streams_for
from infer_cli.runners.runner import Asked
from infer_cli.server.model_cache import Opened, Shelf
from infer_cli.server.pool import Order, Pool, Turns
from infer_cli.sources.finder import Source
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note

Reply = tuple[Message, list[Block]]

_WORKING_BYTES = 4 << 20
_FEATURES_PER_VALUE = 32  # At the peak, for each value of the input, in a typical network.
_COPIES_OF_A_BATCH = 2


@dataclass
class Session:
    """One client's state, shared by its connections."""

    connections: int = 0
    handles: dict[int, Any] = field(default_factory=dict)
    offered: Graph | None = None
    """The graph that it sent last: asking for refusals and preparing come one after the other."""
    digest: str | None = None
    """What the client calls that graph."""
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def keep(self, value: object) -> int:
        self.handles[number := next(self._numbers)] = value
        return number


class Host:
    def __init__(self, context: Context, memory_cap: int) -> None:
        self._threads = context.threads or usable_cpus()
        self._pool, self._turns, self._shelf = Pool(memory_cap), Turns(self._threads), Shelf()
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
            raise DeviceError(
                "; ".join(map(str, failures)), failures[-1].kind, hint=failures[-1].hint
            )
        for failure in failures:
            note(str(failure))
        self._devices = [device for _, device in usable]
        self._context = context.replace(devices=[info for info, _ in usable], threads=self._threads)
        first = self._devices[0].description
        precisions = sorted(first.precisions, key=lambda name: name != context.precision)
        self.description = replace(first, name=str(usable[0][0]), precisions=tuple(precisions))
        self.operations: dict[str, Callable[[Session, Message, list[bytearray]], Reply]] = {
            name: getattr(self, f"_{name}")
            for name in (
                "status",
                "open",
                "start",
                "classify",
                "refusals",
                "prepare",
                "run",
                "timings",
                "release",
            )
        }

    def hello(self) -> Message:
        return {
            "description": asdict(self.description),
            "threads": self._threads,
            "pid": os.getpid(),
        }

    def _status(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        sizes = self._pool.sizes()
        status = "busy" if self._turns.busy else self._devices[0].status()
        return {
            "status": status,
            "models": len(sizes),
            "memory": sum(sizes),
            "cap": self._pool.cap,
        }, []

    def _context_for(self, precision: str | None, performance_mode: str | None) -> Context:
        ours = self._context
        return Context(
            ours.devices,
            threads=ours.threads,
            precision=precision or ours.precision,
            performance_mode=performance_mode or ours.performance_mode,
        )

    # From files' bytes to results.

    def _open(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        key, choices = bytes(blocks[0]) if blocks else None, Choices(**request["choices"])
        opened = self._shelf.open(request["model"], request["folder"], key, choices)
        return {"handle": session.keep(opened)}, [opened.facts]

    def _start(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        opened: Opened = session.handles[request["handle"]]
        spec, asked, few = opened.spec, Asked(*request["asked"]), request["few"]
        check_asked(spec, asked)
        context = self._context_for(request["precision"], request["performance_mode"])
        # Only two plans, so that a model is in memory at most twice.
        few = 1 if streams_for(spec, self._threads, asked.batch_size, few) < self._threads else None
        order = Order(
            (opened.identity, context, asked.batch_size, few),
            _size(spec.graph) + self._batch_bytes(spec, asked, few),
            lambda: LocalEngine(spec, context, asked, few),
        )
        with self._pool.use(order) as engine:
            self._repeat_notes(order)
            return {"handle": session.keep(order), "plan": engine.plan}, []

    def _batch_bytes(self, spec: Spec, asked: Asked, few: int | None) -> int:
        values = planning.batch_size(spec, asked.batch_size) * math.prod(spec.sample_shape)
        if self.description.type != "cpu":  # The feature maps are in the device's memory.
            return 4 * _COPIES_OF_A_BATCH * values
        return 4 * _FEATURES_PER_VALUE * values * (1 if few else self._threads)

    def _classify(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        order: Order[LocalEngine] = session.handles[request["handle"]]
        files, asked = [bytes(block) for block in blocks], Asked(*request["asked"])
        with self._pool.use(order) as engine, self._turns.turn(request["priority"]):
            results = engine.classify([Source("")] * len(files), files, asked)
        return {}, [
            json.dumps([(r.top, r.error, r.error_kind, r.unsure) for r in results]).encode()
        ]

    # From tensors to tensors.

    def _graph(self, session: Session, request: Message, blocks: list[bytearray]) -> Graph | None:
        if "name" in request:
            graph = (
                from_memory(request["name"], bytes(blocks[0])) if blocks else load(request["path"])
            )
            session.offered = replace(graph, name=request["name"])
            session.digest = request["digest"]
        return session.offered if session.digest == request["digest"] else None

    def _refusals(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        if not (graph := self._graph(session, request, blocks)):
            return {"send": True}, []
        config = Config(**request["config"])
        # With a list of devices, a graph is refused only if it is refused by all.
        usual = config.precision == self.description.precisions[0]
        able = [d for d in self._devices if usual or config.precision in d.description.precisions]
        each = [device.refusals(graph, config) for device in able or self._devices]
        return {}, [json.dumps(each[0] if all(each) else []).encode()]

    def _prepare(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        if not (found := self._graph(session, request, blocks)):
            return {"send": True}, []
        graph, config = found, Config(**request["config"])
        usual = config.precision == self.description.precisions[0]
        context = self._context_for(None if usual else config.precision, config.performance_mode)
        streams = self._threads if config.streams > 1 else 1
        own = config.profile and os.urandom(8)  # Timings are for one client.
        order = Order(
            (graph.digest, context, streams, own),
            _size(graph),
            lambda: Model(graph, choosing.choose(graph, context, streams, config.profile)),
        )
        with self._pool.use(order) as model:
            self._repeat_notes(order)
            facts = {"device": model.device, "precision": model.precision}
            return {"handle": session.keep(order), **facts}, []

    def _run(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        order: Order[Model] = session.handles[request["handle"]]
        inputs, results = tensors.unpack(request["inputs"], iter(blocks)), list[Block]()
        with self._pool.use(order) as model, self._turns.turn(request["priority"]):
            outputs = dict(zip((output.name for output in model.outputs), model.predict(inputs)))
        layout = json.dumps(tensors.pack(outputs, results)).encode()
        return {}, [layout, *results]

    def _timings(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        order: Order[Model] = session.handles[request["handle"]]
        with self._pool.use(order) as model:
            timings = model.executable.timings()
        self._pool.drop(order.key)
        return {}, [json.dumps(timings).encode()]

    def _release(self, session: Session, request: Message, blocks: list[bytearray]) -> Reply:
        session.handles.pop(request["handle"], None)
        return {}, []

    def _repeat_notes(self, order: Order[Any]) -> None:
        for text in self._pool.notes(order):
            if not text.startswith("running on") or "because" in text:  # The client says which.
                note(text)


def _size(graph: Graph) -> int:
    """About what a prepared model takes. One from memory keeps its serialized form as well."""
    weights: int = graph.summary["weight_bytes"]
    return int(weights * (3.25 if graph.secret else 1.25)) + _WORKING_BYTES
