"""Running the old and the new model side by side, on images that neither choice was made on."""

import statistics
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from infer_cli.devices.model import Model
from infer_cli.precision.batches import Batch
from infer_cli.precision.guard import RUN_AGAIN
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_LEAST_SECONDS = 2.0


@dataclass
class Checked:
    images: int = 0
    differing: int = 0
    run_again: int = 0
    seconds: list[list[float]] = field(default_factory=lambda: [[], []])
    """The old model's and the new one's, for each chunk of images."""

    @property
    def speedup(self) -> float:
        """The median, since the machine's other work comes and goes."""
        return float(statistics.median(old / new for old, new in zip(*self.seconds)))


def check(
    spec: Spec, old: Model, new: Model, batches: Iterable[Batch], size: int, threads: int
) -> Checked:
    checked, pending, chunk = Checked(), iter(batches), list[Batch]()
    names = [output.name for output in new.outputs]

    def classes(value: Array) -> Array:
        rows = spec.output.rows([value] * (spec.output.position + 1), size)
        if spec.output.meaning == "indices":
            return rows[:, 0]
        middle = 0.5 if spec.output.meaning == "probabilities" else 0
        best = rows[:, 0] > middle if rows.shape[1] == 1 else rows.argmax(1)
        return np.where(np.isfinite(rows.max(1)), best, np.nan)  # Which agrees with nothing.

    with ThreadPoolExecutor(threads) as pool:

        def both(chunk: list[Batch]) -> list[list[list[Array]]]:
            outputs: list[list[list[Array]]] = [[], []]
            # Repeated as needed to fill every stream, and each model goes first in turn.
            filled = chunk * -(-4 * threads // len(chunk))
            for side in (0, 1)[:: -1 if len(checked.seconds[0]) % 2 else 1]:
                model, start = (old, new)[side], time.perf_counter()
                outputs[side] = list(pool.map(model.predict, ([b.tensor] for b in filled)))
                checked.seconds[side].append(time.perf_counter() - start)
            return outputs

        while more := list(islice(pending, max(4 * threads, 48 // size))):
            if not chunk:
                both(more[:1])  # The first calls allocate.
                checked.seconds = [[], []]
            chunk = more if len(more) >= len(chunk) else chunk
            for batch, before, after in zip(more, *both(more)):
                theirs = classes(before[spec.output.position])
                ours = classes(after[names.index(spec.output.tensor.name)])
                checked.images += batch.count
                checked.differing += int((theirs != ours)[: batch.count].sum())
                if RUN_AGAIN in names:
                    checked.run_again += int(after[names.index(RUN_AGAIN)][: batch.count].sum())
        while sum(checked.seconds[0]) < _LEAST_SECONDS and len(checked.seconds[0]) < 200:
            both(chunk)
    return checked
