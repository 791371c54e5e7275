"""Choosing the batch size, and how the threads are divided among streams."""

import math

import numpy as np

from infer_cli.devices.model import Model
from infer_cli.errors import DeviceError, Error, ModelError
from infer_cli.spec.recipes import is_uniform
from infer_cli.spec.spec import Spec

# One stream on t threads runs about t ** this times as fast as on one.
_WIDE_SCALING = 0.85
# A model's work goes roughly with its parameters times its pixels. Under this much, a call's
# fixed costs matter, and batches pay. Above it, single images stay in the processor's cache.
_SMALL_WORK = 1 << 31
_SMALL_BATCH = 32
_SMALL_SAMPLE = 3 * 128 * 128


def batch_size(spec: Spec, asked: int | None) -> int:
    """How many images go into each call. It never depends on how many there are in all."""
    if asked is not None and asked < 1:
        raise Error(f"the batch size must be at least 1, not {asked}")
    if fixed := spec.input.batch:
        return fixed
    if not spec.input.fixed_size and not is_uniform(spec.recipe):
        return 1
    return asked or (_SMALL_BATCH if is_small(spec) else 1)


def is_small(spec: Spec) -> bool:
    values = math.prod(spec.sample_shape)
    return values <= _SMALL_SAMPLE and values * spec.graph.summary["parameters"] < _SMALL_WORK


def stream_count(batches: int | None, threads: int) -> int:
    """The number of streams that finishes soonest; `batches` is None when there are many."""
    if batches is None:
        return threads
    return min(
        range(1, threads + 1),
        key=lambda streams: math.ceil(batches / streams) / (threads / streams) ** _WIDE_SCALING,
    )


def batches_agree(spec: Spec, model: Model, size: int) -> bool:
    """Whether a model that claims any batch size gives an image the same answer in a batch.

    Some exports have a batch of 1 baked into a Reshape behind a dynamic input.
    """
    samples = spec.noise(size)
    try:
        together = spec.output.rows(model.predict([spec.stack(samples, size)]), size)
    except (DeviceError, ModelError):
        return False
    alone = spec.output.rows(model.predict([spec.stack(samples[-1:], 1)]), 1)
    if together.shape[1:] != alone.shape[1:]:
        return False
    expected = alone[0].astype(np.float64)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(together[-1], expected, 0, 0.01 * peak, equal_nan=True)
