"""Choosing the batch size, and how many batches are inside the model at once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from infer_cli.errors import DeviceError, ModelError
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

DISAGREEMENT = "the model does not give the same answers in a batch, so it runs without"

# One stream on t threads runs about t ** this times as fast as on one.
_WIDE_SCALING = 0.85
# A model's work goes roughly with its parameters times its pixels. Under this much, a call's
# fixed costs matter, and batches pay. Above it, single images stay in the processor's cache.
_SMALL_WORK = 1 << 31
_SECONDS_PER_WORK = 2.2e-14
DECODING_SECONDS = 0.005  # For an ordinary picture on one core.
IMAGES_WORTH_PROCESSES = 200  # Fewer do not repay the start of processes to decode them.
_SMALL_BATCH = 32
_SMALL_SAMPLE = 3 * 128 * 128


def batch_size(spec: Spec, wanted: int | None) -> int:
    """Return how many images go into each call. That never depends on how many there are in all."""
    if fixed := spec.input.batch:
        return fixed
    if not spec.preprocessor.is_uniform:
        return 1
    return wanted or (_SMALL_BATCH if is_small(spec) else 1)


def streams_for(spec: Spec, threads: int, wanted_batch: int | None, count: int | None) -> int:
    """Return how many streams should share the threads for `count` images; None means many."""
    if is_small(spec):  # Waking other threads would cost more than they save.
        return threads
    batches = None if count is None else math.ceil(count / batch_size(spec, wanted_batch))
    return stream_count(batches, threads)


def stream_count(batches: int | None, threads: int) -> int:
    """Return the number of streams that finishes these batches soonest."""
    if batches is None:
        return threads
    return min(
        range(1, threads + 1),
        key=lambda streams: math.ceil(batches / streams) / (threads / streams) ** _WIDE_SCALING,
    )


def answers_agree(
    spec: Spec, run: Callable[[Sequence[Array]], Array], size: int, precision: str
) -> bool:
    """Whether noise gets the same outputs in a batch of `size` as in the model's smallest batch.

    `run` turns samples into rows of outputs. The trial is needed because some exports have a batch
    of 1 baked into a Reshape behind a dynamic input.
    """
    if size == (smallest := spec.input.batch or 1):
        return True
    noise = spec.preprocessor.noise(2 * smallest)
    try:
        together = run(noise[:1] * (size - len(noise)) + noise)[-smallest:]
    except (DeviceError, ModelError):
        return False
    alone = run(noise[-smallest:]).astype(np.float64)
    if together.shape != alone.shape:
        return False
    if precision != "fp32" and spec.output.meaning == "indices":
        return True  # Noise has no clear class, so rounding may change it.
    peak = np.abs(alone[np.isfinite(alone)]).max(initial=0)
    tolerance = 0.01 if precision == "fp32" else 0.02
    return np.allclose(together, alone, 0, tolerance * peak, equal_nan=True)


def seconds_per_image(spec: Spec) -> float:
    """Roughly how long one core takes to run the model in fp32. Scaled from ResNet-50's time."""
    values = math.prod(spec.preprocessor.sample_shape)
    return float(max(1e-6, values * spec.graph.summary["parameters"] * _SECONDS_PER_WORK))


def is_small(spec: Spec) -> bool:
    values = math.prod(spec.preprocessor.sample_shape)
    return values <= _SMALL_SAMPLE and values * spec.graph.summary["parameters"] < _SMALL_WORK
