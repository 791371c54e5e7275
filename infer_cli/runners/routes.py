"""Choosing how a job runs on a CPU: on threads, with worker processes, or guarded."""

from contextlib import ExitStack
from typing import Literal

from infer_cli.devices import registry
from infer_cli.devices.choosing import choose_device
from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.runners import batching
from infer_cli.runners.batching import IMAGES_WORTH_PROCESSES
from infer_cli.runners.runner import Runner, RunOptions, Workload
from infer_cli.runners.starting import check_min_score
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import cpu_flags, usable_cpus
from infer_cli.support.notes import note

Route = Literal["processes", "guarded"]

_LEAST_IMAGES_TO_GUARD, _LEAST_SECONDS_TO_GUARD = 32, 1.0
_IMAGES_TO_REPAY_A_TRIAL = 400  # Where bfloat16 halves the time.
_SECONDS_OF_A_HEAVY_MODEL = 0.2  # For an image. ViT-B/16 is heavy, and ResNet-50 is not.
_DECODING_THREADS = 3  # Python's lock lets no more than about this many decode at once.


def choose_route(spec: Spec, context: Context, work: Workload) -> Route | None:
    """Return None for a job that is short, or that is not on a CPU."""
    if work.stages:
        return "guarded"
    device, *_ = registry.candidates(context.devices, context.precision, context.auto_takes_card)
    if str(device).lower() not in ("cpu", "openvino", "openvino:cpu"):
        if work.fast:
            note(f"--fast has no effect on {device}")
        return None
    if (
        work.may_approximate
        and context.precision != "fp16"
        and _gains_from_guard(spec, context, work)
    ):
        return "guarded"
    return "processes" if len(work.first) >= IMAGES_WORTH_PROCESSES else None


def _gains_from_guard(spec: Spec, context: Context, work: Workload) -> bool:
    is_asked_for = work.fast or context.precision == "bf16"
    if not is_asked_for and len(work.first) < _LEAST_IMAGES_TO_GUARD:
        return False
    from infer_cli.precision.close_calls import can_guard

    if not can_guard(spec):
        reason = "this model gives no scores, or takes images of varying size"
        if is_asked_for:
            note(f"{'--fast has no effect' if work.fast else 'bf16 is not guarded'}: {reason}")
        return False
    if work.fast or context.devices[0].kind == "cpu":
        return work.fast
    count, threads = len(work.first), context.threads or usable_cpus()
    if context.precision == "bf16":
        return count > 0
    wants_fp32 = context.precision == "fp32" or spec.recipe.decode.exact
    if wants_fp32 and "QuantizeLinear" in spec.graph.summary["operators"]:
        return False  # Only onnxruntime gives such a model's usual scores.
    goes_on = work.total is None and count >= IMAGES_WORTH_PROCESSES
    if not (goes_on or _repays_a_trial(spec, count)):
        return False
    seconds = batching.DECODING_SECONDS / min(threads, _DECODING_THREADS)
    seconds += batching.seconds_per_image(spec) / threads
    return (goes_on or count * seconds >= _LEAST_SECONDS_TO_GUARD) and not batching.is_small(spec)


def _repays_a_trial(spec: Spec, count: int) -> bool:
    """Trying the engines on a heavy model takes half a minute, and fp32 gains under a tenth."""
    has_bf16 = "bf16" in cpu_flags()
    if spec.is_one_off:
        return has_bf16 and count >= _IMAGES_TO_REPAY_A_TRIAL
    has_int8 = "QuantizeLinear" in spec.graph.summary["operators"]
    return has_bf16 or has_int8 or batching.seconds_per_image(spec) < _SECONDS_OF_A_HEAVY_MODEL


def start_route(
    route: Route, spec: Spec, context: Context, options: RunOptions, work: Workload
) -> Runner:
    check_min_score(spec, options.min_score)
    if route == "guarded":
        from infer_cli.runners.guarded.starting import start_guarded

        return start_guarded(spec, context, options, work)
    from infer_cli.runners.decoders import DecoderPool
    from infer_cli.runners.processes import ProcessRunner

    threads = context.threads or usable_cpus()
    with ExitStack() as on_failure:
        on_failure.callback((pool := DecoderPool([spec.preprocessor], threads)).close)
        model = Model(spec.graph, choose_device(spec.graph, context, threads))
        runner = ProcessRunner(spec, model, options, threads, pool)
        on_failure.pop_all()
    return runner
