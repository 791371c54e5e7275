"""Comparing the float and the optimized model on images that were held out from tuning."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from infer_cli.devices.model import Model
from infer_cli.precision.decisions import decision_of
from infer_cli.precision.guard import RUN_AGAIN
from infer_cli.precision.network import Batch
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_LEAST_SECONDS = 2.0


@dataclass
class CheckResult:
    """How many images were checked, changed their class and were run again, and the speed-up."""

    images: int = 0
    differing: int = 0
    run_again: int = 0
    speedup: float = 0.0


def check(
    spec: Spec, old: Model, new: Model, batches: Iterable[Batch], size: int, threads: int
) -> CheckResult:
    """Run both models on batches of `size`, and compare their answers and their times."""
    result, pending, largest_chunk = CheckResult(), iter(batches), list[Batch]()
    seconds: dict[Model, list[float]] = {old: [], new: []}
    output, decision = spec.output, decision_of(spec)
    names = [tensor.name for tensor in new.outputs]
    new_output = replace(output, position=names.index(output.tensor.name))

    def agree(expected: Array, actual: Array) -> Array:
        if output.meaning == "indices":
            return np.asarray(expected[:, 0] == actual[:, 0])
        return decision.agree(expected, actual)

    def time_both(chunk: list[Batch]) -> Iterable[tuple[Batch, list[Array], list[Array]]]:
        # The chunk is repeated as needed to fill every stream, and each model goes first in turn.
        inputs = [[batch.tensor] for batch in chunk] * math.ceil(4 * threads / len(chunk))
        outputs = {}
        for model in (new, old) if len(seconds[old]) % 2 else (old, new):
            start = time.perf_counter()
            outputs[model] = list(pool.map(model.predict, inputs))
            seconds[model].append(time.perf_counter() - start)
        return zip(chunk, outputs[old], outputs[new])

    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pending, max(4 * threads, 48 // size))):
            if not largest_chunk:
                time_both(chunk[:1])  # The first calls allocate, so their times do not count.
                seconds = {old: [], new: []}
            largest_chunk = max(chunk, largest_chunk, key=len)
            for batch, before, after in time_both(chunk):
                same = agree(output.rows(before, size), new_output.rows(after, size))
                result.images += batch.count
                result.differing += int((~same)[: batch.count].sum())
                if RUN_AGAIN in names:
                    result.run_again += int(after[names.index(RUN_AGAIN)][: batch.count].sum())
        while sum(seconds[old]) < _LEAST_SECONDS and len(seconds[old]) < 200:
            time_both(largest_chunk)
    # The median, because the machine's other work comes and goes.
    result.speedup = float(np.median(np.divide(seconds[old], seconds[new])))
    return result
