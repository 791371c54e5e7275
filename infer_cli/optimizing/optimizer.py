"""`optimize`, from start to finish. docs/formats.md gives the keys of its summary."""

import json
import math
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import onnx

from infer_cli.devices.context import Context
from infer_cli.errors import ModelError
from infer_cli.evaluation.metrics import wilson
from infer_cli.formats.graph import OPTIMIZED, Graph
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.optimizing import engines
from infer_cli.optimizing.check import CheckResult, check
from infer_cli.optimizing.engines import Engine
from infer_cli.optimizing.images import Images
from infer_cli.precision import guard, search
from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.layouts import ONNXRUNTIME, OPENVINO, Layout
from infer_cli.precision.network import Batch, Network, network_of
from infer_cli.precision.quantizer import USUAL_EQUALISATION, Quantizer
from infer_cli.precision.search import BeginStage
from infer_cli.precision.selection import worthwhile_layers
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.spec.families import stored
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note

DEFAULT_GOAL = 0.998
LEAST_SPEEDUP = 1.05  # A smaller speed-up cannot be told from noise.
# OpenVINO's layout is slow in onnxruntime, so it has to be clearly quicker to be chosen.
_LEAST_GAIN_FROM_LAYOUT = 1.2
_GATES = ("Sigmoid", "HardSigmoid", "HardSwish")  # onnxruntime's layout keeps them from fusing.
_RACE_IMAGES = 8  # Enough that a guarded model is likely to run some of them again.


class _Made(NamedTuple):
    """The serialized model, its guard's margin, and how it was quantised."""

    model: bytes
    margin: float | None
    int8_layers: int
    layout: Layout


class Optimizer:
    """Makes an int8 model. An unsuitable model is refused at once, before any image is read."""

    def __init__(self, spec: Spec, threads: int) -> None:
        self._spec, self._threads = spec, threads
        self._metadata = stored.to_metadata(spec)
        self._network = network_of(spec)
        self._layers = layers_of(self._network)
        if not self._layers:
            layer = "2-D convolution or matrix product with constant weights"
            raise ModelError(f"{spec.graph.name} has no {layer}, and so nothing to quantise")
        kept = {output.name for output in self._network.outputs}
        if others := [output.name for output in spec.graph.outputs if output.name not in kept]:
            note(f"only the classes can be checked, so these outputs go: {', '.join(others)}")
        self._engines: list[Engine] = []  # Those that compute the float model correctly.
        context = Context("cpu", threads=threads)
        with closing(start_runner(spec, context, RunOptions(), None)) as original:
            self._batch_size = original.plan.batch_size

    def run(
        self, images: Images, goal: float | None, guarded: bool, begin: BeginStage
    ) -> tuple[bytes, dict[str, Any]]:
        """Return the serialized model and its summary. This frees the weights, so call it once."""
        total = len(self._layers)
        few = list(
            images.batches(
                images.calibration[: self._threads * self._batch_size], self._batch_size, None
            )
        )
        (float_seconds,) = engines.race([self._spec.graph], engines.available(), few, self._threads)
        self._engines = [engine for engine in float_seconds if engine.precision == "fp32"]
        float_engine, in_bf16 = engines.quickest(float_seconds), float_seconds.get(engines.BFLOAT16)
        made = self._make(images, goal or DEFAULT_GOAL, guarded, begin)
        del self._network, self._layers  # To make room for the check.
        checked, engine = self._check(made.model, float_engine, guarded, images, begin)

        right = checked.images - checked.differing
        agreement, interval = right / checked.images, wilson(right, checked.images)
        facts = {
            "guarded": guarded,
            "margin": made.margin,
            "agreement": agreement,
            "agreement_interval": interval,
            "checked": checked.images,
            "run_again": checked.run_again / checked.images,
            "int8_layers": made.int8_layers,
            "layers": total,
        }
        metadata = stored.other_metadata(self._spec.graph) | self._metadata
        addition = onnx.ModelProto()
        onnx.helper.set_model_props(addition, metadata | {OPTIMIZED: json.dumps(facts)})
        missed = {"agreement": goal and agreement < goal, "speed": checked.speedup < LEAST_SPEEDUP}
        summary = {
            "model": self._spec.graph.name,
            **facts,
            "goal": goal,
            "differing": checked.differing,
            "enough_images": not goal or not interval[0] < goal <= interval[1],
            "calibrated": len(images.calibration),
            "tuned": len(images.tuning),
            "copies": images.copies,
            "failed": images.failed,
            "speedup": checked.speedup,
            "layout": made.layout.device,
            "engine": engine.device,
            "float_engine": float_engine.device,
            "bf16_speedup": float_seconds[float_engine] / in_bf16 if in_bf16 else None,
            "missed": [name for name, is_missed in missed.items() if is_missed],
        }
        return _merged(made.model, addition), summary

    def _make(self, images: Images, goal: float, guarded: bool, begin: BeginStage) -> _Made:
        int8, layers, layout = self._quantize(images, goal, begin)
        if not guarded:
            return _Made(guard.plain(int8).SerializeToString(), None, layers, layout)
        tick, size = begin("choosing the threshold", 2 * len(images.tuning)), self._batch_size
        reference, quantized = (
            search.scores(
                network, images.batches(images.tuning, size, tick), size, self._threads, device
            )
            for network, device in ((self._network, "cpu"), (int8, layout.device))
        )
        margin = self._network.decision.safe_margin(reference, quantized, goal)
        classes = reference.shape[1]
        model = guard.guarded(self._network, int8, margin, classes, self._spec.input.batch is None)
        return _Made(model.SerializeToString(), margin, layers, layout)

    def _quantize(
        self, images: Images, goal: float, begin: BeginStage
    ) -> tuple[Network, int, Layout]:
        size, threads = self._batch_size, self._threads
        tick = begin("calibrating", len(images.calibration))
        batches = images.batches(images.calibration, size, tick)
        calibration = Calibration(self._network, self._layers, batches, threads)
        few = list(images.batches(images.tuning[: search.TRIAL_IMAGES], size, tick=None))
        layout = self._quicker_layout(calibration, few[:threads], begin)
        run = partial(search.scores, batches=few, size=size, threads=threads, device=layout.device)
        best = search.cheapest(calibration, layout, run, goal, begin)
        return best.quantizer.network(best.int8_layers), len(best.int8_layers), layout

    def _quicker_layout(
        self, calibration: Calibration, few: list[Batch], begin: BeginStage
    ) -> Layout:
        has_gates = any(node.op_type in _GATES for node in self._network.body)
        could_gain = has_gates or any(layer.is_depthwise for layer in self._layers)
        if engines.OPENVINO not in self._engines or not could_gain:
            return ONNXRUNTIME
        tick = begin("choosing the layout", 2 * len(self._layers))

        def graph_in(layout: Layout) -> Graph:
            quantizer = Quantizer(calibration, USUAL_EQUALISATION, tick, layout)
            model = guard.plain(quantizer.network(worthwhile_layers(calibration, layout)))
            return from_memory("the model under study", model.SerializeToString())

        graphs = [graph_in(ONNXRUNTIME), graph_in(OPENVINO)]
        usual, other = engines.race(graphs, self._engines, few, self._threads)
        gain = min(usual.values()) / other.get(engines.OPENVINO, math.inf)
        return OPENVINO if gain >= _LEAST_GAIN_FROM_LAYOUT else ONNXRUNTIME

    def _check(
        self, model: bytes, old_engine: Engine, guarded: bool, images: Images, begin: BeginStage
    ) -> tuple[CheckResult, Engine]:
        """Check the new model on its quicker engine, and return that engine too."""
        size, threads, addition = self._batch_size, self._threads, onnx.ModelProto()
        if guarded:
            flags = onnx.helper.make_tensor_value_info(guard.RUN_AGAIN, onnx.TensorProto.BOOL, None)
            addition.graph.output.append(flags)
        graph = from_memory("the optimized model", _merged(model, addition))
        tick = begin("checking", len(images.check))
        few = list(
            images.batches(images.check[: max(threads * size, _RACE_IMAGES)], size, tick=None)
        )
        (new_seconds,) = engines.race([graph], self._engines, few, threads)
        new_engine = engines.quickest(new_seconds)
        with (
            new_engine.build(graph, threads) as new,
            old_engine.build(self._spec.graph, threads) as old,
        ):
            batches = images.batches(images.check, size, tick)
            return check(self._spec, old, new, batches, size, threads), new_engine


def _merged(model: bytes, addition: onnx.ModelProto) -> bytes:
    """Add fields to a serialized model: protobuf reads two messages in a row as one."""
    return model + bytes(addition.SerializeToString())
