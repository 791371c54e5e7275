"""Starting a `GuardedRunner`, with the stages of an earlier run, of the cache, or of a trial."""

import json
import math
from contextlib import ExitStack, suppress
from dataclasses import astuple, replace
from functools import cached_property

from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Description
from infer_cli.errors import DeviceError, Error
from infer_cli.precision.close_calls import Margins, can_guard
from infer_cli.runners import batching
from infer_cli.runners.decoders import DecoderPool
from infer_cli.runners.guarded import int8_graphs
from infer_cli.runners.guarded.choice import Choice, Engine
from infer_cli.runners.guarded.runner import GuardedRunner
from infer_cli.runners.guarded.stages import Stages
from infer_cli.runners.guarded.tuning import TUNING_IMAGES, Allowed, Tuner
from infer_cli.runners.runner import BatchPlan, RunOptions, Workload
from infer_cli.sources.source import Source
from infer_cli.spec.quick import quick_form
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.cpus import cpu_flags, usable_cpus
from infer_cli.support.notes import note

# Batches pay where AMX's tiles want more rows than one image has, and where a call's fixed costs
# matter. Otherwise single images are quicker, since they stay in the processor's cache.
_BATCH, _MOST_SECONDS_FOR_BATCHES = 4, 0.012
_LEAST_IMAGES_CACHED = TUNING_IMAGES * 3 // 4  # Margins from fewer are wide, and for one job only.


def start_guarded(
    spec: Spec, context: Context, options: RunOptions, work: Workload
) -> GuardedRunner:
    with ExitStack() as on_failure:
        runner = _Starter(spec, context, options, work, on_failure).runner()
        on_failure.pop_all()
    return runner


def unguarded_results(spec: Spec, context: Context, sources: list[Source]) -> list[Result]:
    """Return what the first stage of a default job makes of some images, close calls or not."""
    if not can_guard(spec):
        return []
    work, context = Workload(sources, len(sources), True), Context(threads=context.threads)
    with ExitStack() as cleanup:
        runner = _Starter(spec, context, RunOptions(), work, cleanup).unguarded_runner()
        return [result for batch in runner.run(sources) for _, result in batch]


class _Starter:
    def __init__(
        self, spec: Spec, context: Context, options: RunOptions, work: Workload, cleanup: ExitStack
    ) -> None:
        self._spec, self._context, self._options, self._work = spec, context, options, work
        self._threads = context.threads or usable_cpus()
        self._named = None if context.devices[0].kind == "auto" else context.devices[0]
        try:
            self._resumed = Choice.from_json(work.stages) if work.stages else None
        except (KeyError, TypeError):
            raise Error("the state file is damaged", hint="start again with --overwrite") from None
        keeps_pixels = context.precision == "fp32" or context.devices[0].kind == "cpu"
        self._form = quick_form(spec, self._resumed.simd if self._resumed else not keeps_pixels)
        preprocessors = [self._form.quick, self._form.usual, spec.preprocessor]
        workers = self._threads if work.total is None else min(self._threads, work.total)
        self._pool = DecoderPool(preprocessors, max(1, workers))
        self._stages = Stages(spec, self._form, context, self._threads)
        cleanup.callback(self._pool.close)
        cleanup.callback(self._stages.close)

    def runner(self) -> GuardedRunner:
        if self._resumed:
            return self._runner_for(self._still_possible(self._resumed))
        return self._runner_for(self._recalled() or self._tuned())

    def unguarded_runner(self) -> GuardedRunner:
        allowed = self._allowed
        never_close = Margins(noise=math.inf, gap=-math.inf, score=-math.inf)
        is_bf16 = allowed.has_bf16 and not int8_graphs.is_only_int8(self._spec.graph)
        engine = Engine(allowed.device, "bf16" if is_bf16 else "fp32", self._spec.input.batch or 1)
        known = self._recalled()
        engine = known.engines[0] if known else engine
        return self._runner_for(Choice([(engine, never_close)], engine, allowed.simd))

    def _runner_for(self, choice: Choice) -> GuardedRunner:
        stages, resumed = self._stages, self._resumed
        stages.close(keep=choice.engines)
        quick = [(stages.get(engine), margins) for engine, margins in choice.quick]
        # The reference runs few of the images, and each stream costs time and memory to set up.
        reference = stages.get(choice.reference, max(2, self._threads // 4) if quick else None)
        stages.get(first := choice.engines[0]).prepare()
        self._announce(choice)

        stated = (resumed or choice).engines[0]  # A resumed job states what its first run did.
        device = str(self._named or stated.device)
        precision = self._context.precision or stated.precision
        plan = BatchPlan(device, device, precision, self._threads, first.batch_size)
        parts = (self._spec, self._form, quick, reference, self._pool)
        runner = GuardedRunner(*parts, plan, self._options, on_drift=self._forget)
        runner.stages = self._work.stages or (choice.to_json() if quick else None)
        return runner

    @cached_property
    def _openvino(self) -> Description | None:
        """Describe OpenVINO's device, or return None if that is missing or unwanted."""
        if self._named and self._named.kind == "cpu":
            return None
        try:
            return registry.open_device(self._named or DeviceInfo("openvino")).description
        except DeviceError:
            if self._named or self._context.precision == "bf16":
                raise
            return None

    @cached_property
    def _allowed(self) -> Allowed:
        device = str(self._named or ("openvino" if self._openvino else "cpu"))
        offered = self._openvino.precisions if self._openvino else ("fp32",)
        if (precision := self._context.precision) not in (None, *offered):
            message = f"{device} does not compute in {precision} on this processor"
            raise DeviceError(message, "invalid_config", hint="use --precision fp32")
        if self._spec.recipe.decode.exact and not self._work.fast:
            precision = precision or "fp32"  # People compare such scores with their framework's.
        is_light = batching.seconds_per_image(self._spec) < _MOST_SECONDS_FOR_BATCHES
        has_amx = "amx_bf16" in cpu_flags() and precision != "fp32"
        batch = self._options.batch_size or (_BATCH if is_light or has_amx else 1)
        return Allowed(
            device=device,
            is_named=bool(self._named),
            precision=precision,
            has_bf16="bf16" in offered,
            batch_size=batching.batch_size(self._spec, batch),
            simd=self._form.quick is not self._form.usual,
            quantize=self._work.fast and not _has_int8(self._spec),
        )

    def _key(self) -> str:
        spec, version = self._spec, self._openvino and self._openvino.detail
        head = spec.head.name, spec.threshold
        parts = [astuple(self._allowed), version, cpu_flags(), spec.recipe.tables(), head]
        return cache.key(spec.graph.digest, "tuning", spec.output.tensor.name, json.dumps(parts))

    def _recalled(self) -> Choice | None:
        with suppress(OSError):  # Another process may be replacing the entry.
            if not self._spec.graph.secret and (value := cache.recall(self._key())):
                choice = Choice.from_json(value)
                return choice if not choice.engines[0].int8 or self._find_int8(choice) else None
        return None

    def _tuned(self) -> Choice:
        allowed = self._allowed
        sources = [source for source in self._work.first if source.can_be_read_twice()]
        if allowed.quantize and len(sources) < TUNING_IMAGES:
            note(f"--fast has no effect: it takes {TUNING_IMAGES} images to quantise a model")
            self._allowed = allowed = replace(allowed, quantize=False)
            if choice := self._recalled():
                return choice
        tuner = Tuner(self._spec, self._form, allowed, self._stages, self._pool, self._threads)
        choice, images = tuner.choose(sources)
        if images >= _LEAST_IMAGES_CACHED and not self._spec.graph.secret:
            cache.remember(self._key(), choice.to_json())
        return choice

    def _forget(self) -> None:
        """Have the next job tune again, on its own images."""
        if not (self._spec.graph.secret or self._resumed):
            cache.remember(self._key(), None)

    def _find_int8(self, choice: Choice) -> bool:
        self._stages.int8 = int8_graphs.cached(self._spec, choice.engines[0].device)
        return self._stages.int8 is not None

    def _still_possible(self, choice: Choice) -> Choice:
        """Leave out the stages of an earlier run that this machine or its cache no longer has."""
        kept = []
        for engine, margins in choice.quick:
            with suppress(DeviceError):
                if not engine.int8 or self._find_int8(choice):
                    self._stages.get(engine).prepare()
                    kept.append((engine, margins))
        return choice._replace(quick=kept)

    def _announce(self, choice: Choice) -> None:
        """Say in one note how the job runs, unless that is in fp32 as the user expects."""
        device, names = choice.engines[0].device, [engine.name for engine in choice.engines]
        if self._work.fast and _has_int8(self._spec):
            note("--fast has no effect: the model is quantised already")
        is_unhelpful = not self._resumed and self._allowed.quantize and "int8" not in names
        because = ", as int8 is no quicker for this model" if is_unhelpful else ""
        if int8_graphs.is_only_int8(self._spec.graph) and device != "cpu":
            note(f"running on {device} in int8; close calls run again on cpu")
        elif names[0] != "fp32":
            again = " and then ".join(dict.fromkeys(names[1:]))
            note(f"running on {device} in {names[0]}{because}; close calls run again in {again}")
        elif because or self._context.asks_for_a_choice:
            note(f"running on {device} in fp32{because}")


def _has_int8(spec: Spec) -> bool:
    return int8_graphs.is_guarded(spec.graph) or int8_graphs.is_only_int8(spec.graph)
