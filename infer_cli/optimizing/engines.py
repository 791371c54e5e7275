"""Finding which of the two CPU engines runs a model more quickly on this processor."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.model import Model
from infer_cli.errors import DeviceError, ModelError
from infer_cli.formats.graph import Graph
from infer_cli.precision.network import Batch
from infer_cli.support.arrays import Array

NAMES = {"cpu": "onnxruntime", "openvino": "OpenVINO"}

_ROUNDS = 5


class Engine(NamedTuple):
    """A device, and the precision in which it computes whatever is not int8."""

    device: str
    precision: str = "fp32"

    def build(self, graph: Graph, threads: int) -> Model:
        context = Context(self.device, precision=self.precision, threads=threads)
        return Model.build(graph, context, streams=threads)


ONNXRUNTIME, OPENVINO, BFLOAT16 = Engine("cpu"), Engine("openvino"), Engine("openvino", "bf16")


def available() -> list[Engine]:
    """List the engines that are installed, and that this processor suits. onnxruntime is first."""
    try:
        precisions = registry.open_device(DeviceInfo("openvino")).description.precisions
    except DeviceError:
        return [ONNXRUNTIME]
    return [ONNXRUNTIME, *(e for e in (OPENVINO, BFLOAT16) if e.precision in precisions)]


def race(
    graphs: Sequence[Graph], engines: Sequence[Engine], batches: list[Batch], threads: int
) -> list[dict[Engine, float]]:
    """Return for each graph the seconds that each engine takes for the batches.

    The first engine has to run every graph. Another is left out if it cannot, or if it gets a float
    graph wrong. Int8 graphs are not compared, since each engine rounds them in its own way.
    """
    inputs = [[batch.tensor] for batch in batches] * -(-threads // len(batches))
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        models: dict[tuple[int, Engine], Model] = {}
        for number, graph in enumerate(graphs):
            first = models[number, engines[0]] = stack.enter_context(
                engines[0].build(graph, threads)
            )
            expected = first.predict(inputs[0])
            for engine in engines[1:]:
                with suppress(DeviceError, ModelError):
                    model = stack.enter_context(engine.build(graph, threads))
                    actual = model.predict(inputs[0])
                    is_exact = (
                        engine.precision == "fp32"
                        and "QuantizeLinear" not in graph.summary["operators"]
                    )
                    if not is_exact or all(map(_are_alike, expected, actual)):
                        models[number, engine] = model
        rounds = [
            [list(pool.map(partial(_seconds, model), inputs)) for model in models.values()]
            for _ in range(_ROUNDS)
        ]
    seconds: list[dict[Engine, float]] = [{} for _ in graphs]
    # Each batch's best time counts, because the machine's other work comes and goes.
    for (number, engine), best in zip(models, np.min(rounds, axis=0)):
        seconds[number][engine] = float(best.sum())
    return seconds


def quickest(seconds: dict[Engine, float]) -> Engine:
    """Pick from the result of a race, among the engines that compute in fp32."""
    return min(
        (engine for engine in seconds if engine.precision == "fp32"), key=seconds.__getitem__
    )


def _seconds(model: Model, inputs: list[Array]) -> float:
    start = time.perf_counter()
    model.predict(inputs)
    return time.perf_counter() - start


def _are_alike(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    return bool(np.abs(actual - expected).max(initial=0) <= 1e-3 * np.abs(expected).max(initial=0))
