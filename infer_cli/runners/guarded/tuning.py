"""Choosing the stages that are quickest for one model on this processor."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from infer_cli.errors import DeviceError, Error, ImageError, ModelError
from infer_cli.runners.batching import DECODING_SECONDS
from infer_cli.runners.decoders import DecoderPool
from infer_cli.runners.guarded import int8_graphs
from infer_cli.runners.guarded.choice import Choice, Engine
from infer_cli.runners.guarded.stages import Stages
from infer_cli.runners.guarded.trials import Trial, Trials
from infer_cli.sources.fetched import in_memory
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.quick import QuickForm
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note
from infer_cli.support.sampling import evenly_spaced

TUNING_IMAGES = 32
_IMAGES_FOR_INT8 = 96  # A third of them calibrate it, and the others set its margins.
_LEAST_GAIN = 0.95  # A smaller gain cannot be told from noise in the timing.
_CLEAR_LOSS = 1.3  # What is usually quicker is given up only when it takes this much longer.

T = TypeVar("T")


@dataclass(frozen=True)
class Allowed:
    """What the processor offers, narrowed down by the user's options."""

    device: str  # For the quick stages.
    is_named: bool  # Whether the user chose that device, so that no other may take its place.
    precision: str | None  # The user's.
    has_bf16: bool
    batch_size: int
    simd: bool
    quantize: bool


class Tuner:
    def __init__(
        self,
        spec: Spec,
        form: QuickForm,
        allowed: Allowed,
        stages: Stages,
        pool: DecoderPool,
        threads: int,
    ) -> None:
        self._spec, self._form, self._allowed = spec, form, allowed
        self._stages, self._pool, self._threads = stages, pool, threads
        self._is_only_int8 = int8_graphs.is_only_int8(spec.graph)

    def choose(self, sources: Sequence[Source]) -> tuple[Choice, int]:
        """Return the choice, and how many images it rests on."""
        allowed = self._allowed
        sources = evenly_spaced(sources, _IMAGES_FOR_INT8 if allowed.quantize else TUNING_IMAGES)
        sources = list(in_memory(sources, self._spec.recipe.decode.max_bytes))
        step = 3 if len(sources) >= _IMAGES_FOR_INT8 // 2 else 2
        calibration = sources[::step] if allowed.quantize else []
        others = [source for n, source in enumerate(sources) if n % step or not allowed.quantize]
        usual, quick = self._samples(others, self._form.usual, self._form.quick)
        if not usual:
            reference = Engine(allowed.device, "fp32", self._spec.input.batch or 1)
            return Choice([], reference, allowed.simd), 0

        trials = Trials(self._spec, self._stages, usual, quick, self._threads)
        reference, seconds = self._reference(trials)
        # A close call is decoded again too, unless its pixels were the usual ones already.
        again = seconds + (DECODING_SECONDS if allowed.simd else 0)
        floats = self._float_stage(trials, reference, seconds, again)
        stages = [(floats.engine, floats.margins)] if floats else []
        int8 = self._int8_stage(trials, calibration, floats)
        if int8 and _pays(int8, floats, again):
            # A second stage gets its images one at a time.
            later = [
                (e._replace(batch_size=reference.batch_size), margins) for e, margins in stages
            ]
            stages = [(int8.engine, int8.margins), *later]
        return Choice(stages, reference, allowed.simd), len(usual) + len(calibration)

    def _reference(self, trials: Trials) -> tuple[Engine, float]:
        """Return the quicker engine in fp32, and its seconds for an image."""
        allowed, usual = self._allowed, trials.onnxruntime
        engine = usual._replace(device=allowed.device)
        # Engines round integers differently, so for a quantised model only onnxruntime is exact.
        seconds = None
        if engine != usual and not self._is_only_int8:
            seconds = self._unless_unsupported(lambda: trials.seconds_if_exact(engine))
        if seconds is None:
            return usual, trials.onnxruntime_seconds
        # Behind bfloat16 it runs few images, and loading a second engine would cost more.
        is_behind = allowed.has_bf16 and allowed.precision != "fp32"
        handicap = _CLEAR_LOSS if is_behind else 1 / _LEAST_GAIN
        if allowed.is_named or seconds < handicap * trials.onnxruntime_seconds:
            return engine, seconds
        # That is unusual, and the choice is cached, so time both again in turn.
        rounds = [[trials.seconds_if_exact(one) for one in (engine, usual)] for _ in range(3)]
        seconds, usual_seconds = map(min, zip(*rounds))
        return (engine, seconds) if seconds < handicap * usual_seconds else (usual, usual_seconds)

    def _float_stage(
        self, trials: Trials, reference: Engine, seconds: float, again: float
    ) -> Trial | None:
        """Return the cheapest stage, or None if it is quickest to run all on the reference."""
        allowed, low = self._allowed, None
        if self._is_only_int8 and allowed.device != "cpu":
            engine = Engine(allowed.device, allowed.precision or "fp32", allowed.batch_size)
            low = self._try(trials, engine)
        elif allowed.has_bf16 and allowed.precision != "fp32":
            low = self._try(trials, Engine(allowed.device, "bf16", allowed.batch_size))
        is_asked_for = allowed.precision == "bf16" or (allowed.is_named and self._is_only_int8)
        if low and (is_asked_for or _CLEAR_LOSS * low.cost(again) < seconds):
            return low
        # A stage in fp32 gains only by its pixels and its batches.
        engine = reference._replace(batch_size=allowed.batch_size)
        found = [low, self._try(trials, engine) if allowed.simd else None]
        to_beat = _CLEAR_LOSS * again if allowed.simd else seconds
        useful = (trial for trial in found if trial and trial.cost(again) < to_beat)
        return min(useful, key=lambda trial: trial.cost(again), default=None)

    def _int8_stage(
        self, trials: Trials, calibration: Sequence[Source], floats: Trial | None
    ) -> Trial | None:
        """Try the int8 network of a guarded model, or quantise the model from `calibration`."""
        spec, allowed, stages = self._spec, self._allowed, self._stages
        # What lies between its integer layers is computed as suits the float stage.
        precision = floats.engine.precision if floats else "fp32"
        engine = Engine(allowed.device, precision, allowed.batch_size, int8=True)
        if int8_graphs.is_guarded(spec.graph):
            stages.int8 = int8_graphs.cached(spec, allowed.device)
            return self._try(trials, engine)
        if not calibration:
            return None
        note(f"quantising {spec.graph.name} for --fast, which is done once")
        (samples,) = self._samples(calibration, spec.preprocessor)
        try:
            stages.int8 = int8_graphs.quantize(spec, samples, allowed.device, self._threads)
            return trials.of(engine)
        except Error as error:
            note(f"--fast cannot use int8: {error}")
            return None

    def _try(self, trials: Trials, engine: Engine) -> Trial | None:
        return self._unless_unsupported(lambda: trials.of(engine))

    def _unless_unsupported(self, attempt: Callable[[], T]) -> T | None:
        """An engine that fails is passed over, unless the user asked for it."""
        if self._allowed.is_named or self._allowed.precision == "bf16":
            return attempt()
        with suppress(DeviceError, ModelError):
            return attempt()
        return None

    def _samples(self, sources: Sequence[Source], *each: Preprocessor) -> list[list[Array]]:
        """Return a list of samples for each preprocessor, without the images that fail."""

        def decode(source: Source) -> list[Array]:
            samples = (self._pool.decode([source], preprocessor)[0] for preprocessor in each)
            return [sample for sample in samples if not isinstance(sample, ImageError)]

        with ThreadPoolExecutor(self._threads) as threads:
            whole = [
                samples for samples in threads.map(decode, sources) if len(samples) == len(each)
            ]
        return [[samples[number] for samples in whole] for number in range(len(each))]


def _pays(int8: Trial, floats: Trial | None, again: float) -> bool:
    """Whether int8 in front of the other stages makes them quicker."""
    if not floats:
        return int8.cost(again) < _LEAST_GAIN * again
    # The images that the float stage finds close are among those that int8 does.
    with_int8 = int8.cost(floats.seconds) + floats.close_share * again
    return with_int8 < _LEAST_GAIN * floats.cost(again)
