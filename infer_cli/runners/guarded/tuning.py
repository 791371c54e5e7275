"""Choosing the stages that are quickest for one model on this processor."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from infer_cli.errors import DeviceError, Error, ImageError, ModelError
from infer_cli.runners.decoders import DecoderPool
from infer_cli.runners.guarded import int8_graphs
from infer_cli.runners.guarded.choice import Choice, Engine
from infer_cli.runners.guarded.stages import Stages
from infer_cli.runners.guarded.trials import Trial, Trials
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.quick import QuickForm
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note
from infer_cli.support.sampling import evenly_spaced

TUNING_IMAGES = 32
_IMAGES_FOR_INT8 = 96  # A third of them calibrate it, and the others set its margins.
_OFTEN = 0.25  # With more close calls than this, it is worth trying a more precise stage.
_LEAST_GAIN = 0.95  # A smaller gain cannot be told from noise in the timing.
_CLEAR_LOSS = 1.3  # What is usually quicker is given up only when it takes this much longer.
_SIMD_SAVES = 0.002  # Seconds an image.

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
    int8: bool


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
        self._is_quantized = int8_graphs.is_quantized(spec.graph)

    def choose(self, sources: Sequence[Source]) -> tuple[Choice, int]:
        """Return the choice, and how many images it rests on."""
        allowed = self._allowed
        sources = evenly_spaced(sources, _IMAGES_FOR_INT8 if allowed.int8 else TUNING_IMAGES)
        step = 3 if len(sources) >= _IMAGES_FOR_INT8 // 2 else 2
        calibration = sources[::step] if allowed.int8 else []
        others = [source for n, source in enumerate(sources) if n % step or not allowed.int8]
        usual, quick = self._samples(others, self._form.usual, self._form.quick)
        if not usual:
            reference = Engine(allowed.device, "fp32", self._spec.input.batch or 1)
            return Choice([], reference, allowed.simd), 0

        trials = Trials(self._spec, self._stages, usual, quick, self._threads)
        reference, seconds = self._reference(trials)
        floats = self._float_stage(trials, reference, seconds)
        chosen = [floats] if floats else []
        int8 = self._int8_stage(trials, calibration) if calibration else None
        if int8 and _pays(int8, floats, seconds):
            # A second stage gets its images one at a time.
            alone = [
                t._replace(engine=t.engine._replace(batch_size=reference.batch_size))
                for t in chosen
            ]
            chosen = [int8, *(trial for trial in alone if trial.engine.precision != "fp32")]
        stages = [(trial.engine, trial.margins) for trial in chosen]
        return Choice(stages, reference, allowed.simd), len(usual) + len(calibration)

    def _reference(self, trials: Trials) -> tuple[Engine, float]:
        """Return the quicker engine in fp32, and its seconds for an image."""
        engine = trials.onnxruntime._replace(device=self._allowed.device)
        # Engines round integers differently, so for a quantised model only onnxruntime is exact.
        if engine != trials.onnxruntime and not self._is_quantized:
            seconds = self._unless_unsupported(lambda: trials.seconds_if_exact(engine))
            # Behind bfloat16 it runs few images, and loading a second engine would cost more.
            is_behind = self._allowed.has_bf16 and self._allowed.precision != "fp32"
            handicap = _CLEAR_LOSS if is_behind else 1 / _LEAST_GAIN
            is_quicker = seconds and seconds < handicap * trials.onnxruntime_seconds
            if seconds and (is_quicker or self._allowed.is_named):
                return engine, seconds
        return trials.onnxruntime, trials.onnxruntime_seconds

    def _float_stage(self, trials: Trials, reference: Engine, seconds: float) -> Trial | None:
        """Return the cheapest stage, or None if it is quickest to run all on the reference."""
        allowed, low = self._allowed, None
        if self._is_quantized and allowed.device != "cpu":
            engine = Engine(allowed.device, allowed.precision or "fp32", allowed.batch_size)
            low = self._try(trials, engine)
        elif allowed.has_bf16 and allowed.precision != "fp32":
            low = self._try(trials, Engine(allowed.device, "bf16", allowed.batch_size))
        is_asked_for = allowed.precision == "bf16" or (allowed.is_named and self._is_quantized)
        if low and (
            is_asked_for or (low.close_share < _OFTEN and low.seconds < _CLEAR_LOSS * seconds)
        ):
            return low
        # The reference is no quicker as a stage, but its pixels are.
        fp32 = self._try(trials, reference) if allowed.simd else None
        found = [low, fp32 and fp32._replace(seconds=seconds)]
        useful = (t for t in found if t and t.cost(seconds) < seconds + _SIMD_SAVES)
        return min(useful, key=lambda trial: trial.cost(seconds), default=None)

    def _int8_stage(self, trials: Trials, calibration: Sequence[Source]) -> Trial | None:
        spec, allowed = self._spec, self._allowed
        note(f"quantising {spec.graph.name} for --fast, which is done once")
        (samples,) = self._samples(calibration, spec.preprocessor)
        try:
            self._stages.int8 = int8_graphs.quantize(spec, samples, allowed.device, self._threads)
            precision = "bf16" if allowed.has_bf16 else "fp32"
            return trials.of(Engine(allowed.device, precision, allowed.batch_size, int8=True))
        except Error as error:
            note(f"--fast cannot use int8: {error}")
            return None

    def _try(self, trials: Trials, engine: Engine) -> Trial | None:
        trial = self._unless_unsupported(lambda: trials.of(engine))
        if trial and engine.device != "cpu" and (own := int8_graphs.own_margin(self._spec.graph)):
            gap = max(trial.margins.gap, own)  # The stage runs that model without its own guard.
            return trial._replace(margins=replace(trial.margins, gap=gap))
        return trial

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


def _pays(int8: Trial, floats: Trial | None, fp32_seconds: float) -> bool:
    """Whether int8 in front of the other stages makes them quicker."""
    if not floats or floats.engine.precision == "fp32":
        return int8.cost(fp32_seconds) < _LEAST_GAIN * fp32_seconds
    # The images that bfloat16 finds close are among those that int8 does.
    with_int8 = int8.cost(floats.seconds) + floats.close_share * fp32_seconds
    return with_int8 < _LEAST_GAIN * floats.cost(fp32_seconds)
