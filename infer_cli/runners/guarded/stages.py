"""The models that a guarded job tries in turn, from the quickest to fp32."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from infer_cli.devices.choosing import choose_device
from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.formats.graph import Graph
from infer_cli.runners.guarded import int8_graphs
from infer_cli.runners.guarded.choice import Engine
from infer_cli.spec.quick import QuickForm
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import collecting


class Stage:
    """The model is prepared on first use, since a job may never need the later stages."""

    def __init__(
        self, spec: Spec, form: QuickForm, engine: Engine, prepare: Callable[[], Model]
    ) -> None:
        self.engine, self._output, self._form, self._prepare = engine, spec.output, form, prepare
        self._lock = threading.Lock()
        self._model: Model | None = None

    def prepare(self) -> Model:
        with self._lock:
            self._model = self._model or self._prepare()
            return self._model

    def rows(self, samples: Sequence[Array]) -> Array:
        """Return a row of outputs for each sample."""
        size, model, rows = self.engine.batch_size, self._model or self.prepare(), []
        position = [tensor.name for tensor in model.outputs].index(self._output.tensor.name)
        for start in range(0, len(samples), size):
            some = samples[start : start + size]
            outputs = model.predict([self._form.quick.stack(some, size)])
            rows.append(self._output.rows_of(outputs[position], size)[: len(some)])
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def close(self) -> None:
        if self._model:
            self._model.close()


class Stages:
    """Makes one stage for each engine. `int8` is the graph for the engines that want it."""

    int8: Graph | None = None

    def __init__(self, spec: Spec, form: QuickForm, context: Context, threads: int) -> None:
        self._spec, self._form, self._context, self._threads = spec, form, context, threads
        self._made: dict[Engine, Stage] = {}

    def get(self, engine: Engine, threads: int | None = None) -> Stage:
        """`threads` is for a stage that needs fewer than all, and has not been made yet."""
        count = min(self._threads, threads or self._threads)
        context = self._context.pinned_to(engine.device, engine.precision).replace(threads=count)

        def prepare() -> Model:
            graph = self._form.graph_from(self._graph_for(engine), engine.batch_size)
            with collecting():  # The runner announces all its stages in one note.
                return Model(graph, choose_device(graph, context, streams=count))

        return self._made.setdefault(engine, Stage(self._spec, self._form, engine, prepare))

    def close(self, keep: Sequence[Engine] = ()) -> None:
        for engine in set(self._made).difference(keep):
            self._made.pop(engine).close()

    def _graph_for(self, engine: Engine) -> Graph:
        if engine.int8 and self.int8:
            return self.int8
        graph = self._spec.graph
        return int8_graphs.part_of(graph, int8=False) if int8_graphs.is_guarded(graph) else graph
