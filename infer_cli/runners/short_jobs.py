"""Telling a job that the CPU would finish before an NVIDIA card has started."""

from collections.abc import Sequence

from infer_cli.devices.context import Context
from infer_cli.runners import batching
from infer_cli.sources.source import Source
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import cpu_flags, usable_cpus
from infer_cli.support.sampling import evenly_spaced

_SECONDS_TO_START_A_CARD = 2.5  # Beyond the CPU's own start. Most is loading PyTorch and cuDNN.
_SECONDS_PER_FILE, _SECONDS_PER_BYTE = 0.003, 13e-9  # To decode a JPEG, on one core.
_SIZES_SAMPLED = 16
_MOST_IMAGES = 10_000
_BFLOAT16_FLAGS = ("amx_bf16", "avx512_bf16")
_BFLOAT16_GAIN = 1.75  # Over fp32, in a job of a few seconds.


def most_images(spec: Spec, context: Context, file_size: float = 0) -> int:
    """Estimate how many files of this size the CPU classifies while a card starts."""
    may_round = context.precision is None and not spec.recipe.decode.exact
    in_bfloat16 = may_round and any(flag in cpu_flags() for flag in _BFLOAT16_FLAGS)
    seconds = batching.seconds_per_image(spec) / (_BFLOAT16_GAIN if in_bfloat16 else 1)
    seconds += _SECONDS_PER_FILE + _SECONDS_PER_BYTE * file_size
    threads = min(context.threads or usable_cpus(), usable_cpus())
    return min(_MOST_IMAGES, int(_SECONDS_TO_START_A_CARD * threads / seconds))


def is_short(spec: Spec, context: Context, sources: Sequence[Source]) -> bool:
    """`sources` are all that the job has."""
    sizes = [_size_of(source) for source in evenly_spaced(sources, _SIZES_SAMPLED)]
    return len(sources) <= most_images(spec, context, sum(sizes) / max(1, len(sizes)))


def _size_of(source: Source) -> int:
    if source.reading != "direct":  # Asking would take a request.
        return source.listed_size
    return (source.version() or (0,))[0]
