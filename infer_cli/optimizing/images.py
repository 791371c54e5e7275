"""The user's images: sampled, rid of copies and bad files, and split into three sets."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

from infer_cli.errors import Error, ImageError
from infer_cli.precision.network import Batch
from infer_cli.precision.quantizer import Tick
from infer_cli.precision.search import BeginStage
from infer_cli.sources.fetched import in_memory
from infer_cli.sources.source import Source, Sources
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.support.text import plural

_MOST_TO_CALIBRATE = 64
_MOST_TO_TUNE = 500
_CHUNK = 32
_MOST_BYTES_FETCHED = 2 << 30


class Images:
    """The `calibration`, `tuning` and `check` sets. Each stage decodes its images again."""

    def __init__(
        self,
        spec: Spec,
        sources: Sources,
        most: int,
        threads: int,
        begin_stage: BeginStage,
        on_failure: Callable[[str, str], None],
    ) -> None:
        self._spec, self._threads = spec, threads
        self.failed = self.copies = 0
        candidates = _fetched(_sample(filter(None, sources), 2 * most), most, spec)
        tick = begin_stage("reading", min(most, len(candidates)))
        usable: dict[str, Source] = {}
        for source, outcome in zip(candidates, self._decoded(candidates)):
            if isinstance(outcome, ImageError):
                self.failed += 1
                on_failure(source.name, str(outcome))
            elif usable.setdefault(cache.digest(outcome.tobytes()), source) is not source:
                self.copies += 1  # A copy of an image that was calibrated on would check nothing.
            else:
                tick()
            if len(usable) == most:
                break
        if len(images := list(usable.values())) < 3:
            message = f"found only {plural(len(images), 'different image')} that can be read"
            hint = "it takes 3 to calibrate, tune and check; a few hundred give a sound result"
            raise Error(message, hint=hint)
        first = min(_MOST_TO_CALIBRATE, math.ceil(len(images) / 4))
        second = first + max(1, min(_MOST_TO_TUNE, (len(images) - first) * 2 // 5))
        self.calibration, self.tuning = images[:first], images[first:second]
        self.check = images[second:]

    def batches(self, sources: list[Source], size: int, tick: Tick | None) -> Iterator[Batch]:
        outcomes = zip(sources, self._decoded(sources))
        while pairs := list(itertools.islice(outcomes, size)):
            samples = []
            for source, outcome in pairs:
                if isinstance(outcome, ImageError):
                    raise Error(f"{source.name} could be read at first, but now: {outcome}")
                samples.append(outcome)
            yield Batch(self._spec.preprocessor.stack(samples, size), len(samples))
            if tick:
                for _ in samples:
                    tick()

    def _decoded(self, sources: Sequence[Source]) -> Iterator[Array | ImageError]:
        """Decode in chunks, and nothing in between, so that the caller can time its own work."""
        decode = partial(Source.to_repeatable_sample, preprocessor=self._spec.preprocessor)
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(sources), _CHUNK):
                yield from list(pool.map(decode, sources[start : start + _CHUNK]))


def _fetched(sample: list[tuple[int, Source]], most: int, spec: Spec) -> list[Source]:
    """Read slow sources into memory once, in the order in which they were found.

    Only a few more are read than are wanted, and no more than there is room for.
    """
    slow = [pair for pair in sample if pair[1].reading != "direct"]
    sizes = itertools.accumulate(source.listed_size for _, source in slow[: most + _CHUNK])
    wanted = sorted(slow[: sum(size <= _MOST_BYTES_FETCHED for size in sizes)], key=itemgetter(0))
    contents = in_memory((source for _, source in wanted), spec.recipe.decode.max_bytes)
    fetched = {number: content for (number, _), content in zip(wanted, contents)}
    return [fetched.get(n, s) for n, s in sample if n in fetched or s.reading == "direct"]


def _sample(sources: Iterable[Source], most: int) -> list[tuple[int, Source]]:
    """Draw a seeded reservoir sample, and shuffle it, since folders are often sorted by class.

    Each source comes with its place among all.
    """
    rng, kept = random.Random(0), []
    for number, source in enumerate(sources):
        if number < most:
            kept.append((number, source))
        elif (place := rng.randrange(number + 1)) < most:
            kept[place] = number, source
    rng.shuffle(kept)
    return kept
