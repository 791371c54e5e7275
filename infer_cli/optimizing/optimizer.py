"""`optimize`, from start to finish. docs/formats.md gives the keys of its summary."""

import json
from contextlib import closing
from functools import partial
from typing import Any

import onnx

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import ModelError
from infer_cli.evaluation.metrics import wilson
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.optimizing.check import CheckResult, check
from infer_cli.optimizing.images import Images
from infer_cli.precision import guard, search
from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.layouts import ONNXRUNTIME
from infer_cli.precision.margins import Comparison
from infer_cli.precision.network import Network, network_of
from infer_cli.precision.search import BeginStage
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.spec.families import stored
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note

DEFAULT_GOAL = 0.998
LEAST_SPEEDUP = 1.05  # A smaller speed-up cannot be told from noise.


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
        self._context = Context("cpu", threads=threads)
        with closing(start_runner(spec, self._context, RunOptions(), None)) as original:
            self._batch_size = original.plan.batch_size

    def run(
        self, images: Images, goal: float | None, guarded: bool, begin: BeginStage
    ) -> tuple[bytes, dict[str, Any]]:
        """Return the serialized model and its summary. This frees the weights, so call it once."""
        total = len(self._layers)
        model, margin, layers = self._make(images, goal or DEFAULT_GOAL, guarded, begin)
        del self._network, self._layers  # To make room for the check.
        checked = self._check(model, guarded, images, begin)

        right = checked.images - checked.differing
        agreement, interval = right / checked.images, wilson(right, checked.images)
        facts = {
            "guarded": guarded,
            "margin": margin,
            "agreement": agreement,
            "agreement_interval": interval,
            "checked": checked.images,
            "run_again": checked.run_again / checked.images,
            "int8_layers": layers,
            "layers": total,
        }
        metadata = stored.other_metadata(self._spec.graph) | self._metadata
        addition = onnx.ModelProto()
        onnx.helper.set_model_props(addition, metadata | {stored.OPTIMIZED: json.dumps(facts)})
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
            "missed": [name for name, is_missed in missed.items() if is_missed],
        }
        return _merged(model, addition), summary

    def _make(
        self, images: Images, goal: float, guarded: bool, begin: BeginStage
    ) -> tuple[bytes, float | None, int]:
        """Return the serialized model, its guard's margin, and how many layers are in int8."""
        int8, layers = self._quantize(images, goal, begin)
        if not guarded:
            return guard.plain(int8).SerializeToString(), None, layers
        tick, size = begin("choosing the threshold", 2 * len(images.tuning)), self._batch_size
        reference, quantized = (
            search.logits(network, images.batches(images.tuning, size, tick), size, self._threads)
            for network in (self._network, int8)
        )
        margin = Comparison(reference, quantized).threshold(goal)
        classes = 1 if self._spec.output.classes == 1 else reference.shape[1]
        model = guard.guarded(self._network, int8, margin, classes, self._spec.input.batch is None)
        return model.SerializeToString(), margin, layers

    def _quantize(self, images: Images, goal: float, begin: BeginStage) -> tuple[Network, int]:
        size, threads = self._batch_size, self._threads
        tick = begin("calibrating", len(images.calibration))
        batches = images.batches(images.calibration, size, tick)
        calibration = Calibration(self._network, self._layers, batches, threads)
        few = list(images.batches(images.tuning[: search.TRIAL_IMAGES], size, tick=None))
        run = partial(search.logits, batches=few, size=size, threads=threads)
        best = search.cheapest(calibration, ONNXRUNTIME, run, goal, begin)
        return best.quantizer.network(best.int8_layers), len(best.int8_layers)

    def _check(self, model: bytes, guarded: bool, images: Images, begin: BeginStage) -> CheckResult:
        size, threads, addition = self._batch_size, self._threads, onnx.ModelProto()
        if guarded:
            flags = onnx.helper.make_tensor_value_info(guard.RUN_AGAIN, onnx.TensorProto.BOOL, None)
            addition.graph.output.append(flags)
        graph = from_memory("the optimized model", _merged(model, addition))
        build = partial(Model.build, context=self._context, streams=threads)
        with build(graph) as new, build(self._spec.graph) as old:
            batches = images.batches(images.check, size, begin("checking", len(images.check)))
            return check(self._spec.output, old, new, batches, size, threads)


def _merged(model: bytes, addition: onnx.ModelProto) -> bytes:
    """Add fields to a serialized model: protobuf reads two messages in a row as one."""
    return model + bytes(addition.SerializeToString())
