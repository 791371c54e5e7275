"""`optimize`, from start to finish. docs/formats.md gives the keys of its summary."""

import json
import math
from contextlib import closing
from typing import Any, NamedTuple

import onnx

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import ModelError
from infer_cli.evaluation.metrics import wilson
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.optimizing.check import Checked, check
from infer_cli.optimizing.images import Images
from infer_cli.precision import guard, search
from infer_cli.precision.batches import BeginStage
from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.margins import Comparison
from infer_cli.precision.network import Network, network_of
from infer_cli.runners.local import LocalEngine
from infer_cli.runners.runner import Asked
from infer_cli.spec.families import own
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

DEFAULT_GOAL = 0.998
LEAST_SPEEDUP = 1.05
"""Anything less cannot be told from noise."""


class Outcome(NamedTuple):
    model: bytes
    summary: dict[str, Any]


class Optimizer:
    """The constructor refuses a model that will not do, before any image is read."""

    def __init__(self, spec: Spec, threads: int) -> None:
        self._spec, self._threads = spec, threads
        self._metadata = own.to_metadata(
            spec.recipe, spec.labels, spec.scores, spec.output.tensor.name
        )
        self._network = network_of(spec)
        self._layers = layers_of(self._network)
        if not self._layers:
            raise ModelError(
                f"{spec.graph.name} has no 2-D convolution or matrix product "
                "with constant weights, and so nothing to quantise"
            )
        kept = {output.name for output in self._network.outputs}
        if others := [output.name for output in spec.graph.outputs if output.name not in kept]:
            note(f"only the classes can be checked, so these outputs go: {', '.join(others)}")
        self._context = Context("cpu", threads=threads)
        with closing(LocalEngine(spec, self._context, Asked())) as original:
            self._size = original.plan.batch_size

    def run(self, images: Images, goal: float | None, guarded: bool, steps: BeginStage) -> Outcome:
        """Only once: the weights are let go of before the check, which needs the memory."""
        total = len(self._layers)
        model, margin, layers = self._make(images, goal or DEFAULT_GOAL, guarded, steps)
        del self._network, self._layers
        checked = self._check(model, guarded, images, steps)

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
        kept = own.passed_on(self._spec.graph)
        onnx.helper.set_model_props(
            more := onnx.ModelProto(), kept | self._metadata | {own.OPTIMIZED: json.dumps(facts)}
        )
        problems = ["agreement"] * bool(goal and agreement < goal)
        problems += ["speed"] * (checked.speedup < LEAST_SPEEDUP)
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
            "missed": problems,
        }
        return Outcome(_merged(model, more), summary)

    def _make(
        self, images: Images, goal: float, guarded: bool, steps: BeginStage
    ) -> tuple[bytes, float | None, int]:
        """The serialized model, its guard's margin, and how many layers are in int8."""
        fast, layers = self._quantize(images, goal, steps)
        if not guarded:
            return guard.plain(fast).SerializeToString(), None, layers
        tick = steps("choosing the threshold", 2 * len(images.tuning))
        exact, rough = (
            search.logits(
                n, images.batches(images.tuning, self._size, tick), self._size, self._threads
            )
            for n in (self._network, fast)
        )
        margin = Comparison(exact, rough).threshold(goal)
        classes = 1 if self._spec.output.classes == 1 else exact.shape[1]
        model = guard.guarded(self._network, fast, margin, classes, self._spec.input.batch is None)
        return model.SerializeToString(), margin, layers

    def _quantize(self, images: Images, goal: float, steps: BeginStage) -> search.Found:
        network, size, threads = self._network, self._size, self._threads
        tick = steps("calibrating", len(images.calibration))
        seen = Calibration(
            network, self._layers, images.batches(images.calibration, size, tick), threads
        )
        trial = list(images.batches(images.tuning[: search.TRIAL_IMAGES], size))

        def run(candidate: Network) -> Array:
            return search.logits(candidate, trial, size, threads)

        return search.Search(network, seen, run, goal, threads).best(steps)

    def _check(self, model: bytes, guarded: bool, images: Images, steps: BeginStage) -> Checked:
        threads, more = self._threads, onnx.ModelProto()
        if guarded:
            flags = onnx.helper.make_tensor_value_info(guard.RUN_AGAIN, onnx.TensorProto.BOOL, None)
            more.graph.output.append(flags)
        graph = from_memory("the optimized model", _merged(model, more))
        with (
            Model.build(graph, self._context, streams=threads) as new,
            Model.build(self._spec.graph, self._context, streams=threads) as old,
        ):
            batches = images.batches(images.check, self._size, steps("checking", len(images.check)))
            return check(self._spec, old, new, batches, self._size, threads)


def _merged(model: bytes, more: onnx.ModelProto) -> bytes:
    """In protobuf, one message after another reads as the two merged."""
    return model + bytes(more.SerializeToString())


def images_to_tell(goal: float) -> int | None:
    """How many check images, none of them differing, put the interval's low end at the goal."""
    low, _ = wilson(1, 1)  # It is n / (n + z * z) for n out of n.
    return math.ceil((1 / low - 1) * goal / (1 - goal)) if goal < 1 else None
