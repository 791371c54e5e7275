"""Trying how far to equalise, and which layers to leave in float, on the user's images."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from infer_cli.precision.batches import Batch, BeginStage
from infer_cli.precision.calibration import Calibration, on_cpu
from infer_cli.precision.layers import Layer
from infer_cli.precision.margins import Comparison, as_logits
from infer_cli.precision.network import Network
from infer_cli.precision.quantizer import Quantizer
from infer_cli.support.arrays import Array

TRIAL_IMAGES = 48

_EQUALISATIONS = (0.5, 0.75, 0.25, 0.0)
_SECTIONS = 6
_INT8_COST = 0.3  # Of a multiplication in float. A constant, so that the choice is repeatable.
_NEGLIGIBLE_WORK = 0.01


def logits(network: Network, batches: Iterable[Batch], size: int, threads: int) -> Array:
    """One row for each image, from batches of `size`."""
    model, pending = on_cpu(network, [network.scores], threads, threads), iter(batches)
    rows: list[Array] = []

    def run(batch: Batch) -> Array:
        return model.predict([batch.tensor])[0].reshape(size, -1)[: batch.count]

    with model, ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pending, 4 * threads)):
            rows += pool.map(run, chunk)
    return as_logits(np.concatenate(rows), network.gives_probabilities)


class Found(NamedTuple):
    network: Network
    layers: int
    """How many are in int8."""


class Search:
    """Looks for the least work: the int8 pass, plus the float one for the share run again."""

    def __init__(
        self,
        network: Network,
        seen: Calibration,
        run: Callable[[Network], Array],
        goal: float,
        threads: int,
    ) -> None:
        self._network, self._seen, self._run = network, seen, run
        self._goal, self._threads = goal, threads
        self._exact = run(network)
        total = sum(moments.work for moments in seen.moments.values())
        self._work = {layer: moments.work / total for layer, moments in seen.moments.items()}

    def best(self, steps: BeginStage) -> Found:
        chosen = list(self._work)
        if len(chosen) > 1 and self._work[chosen[-1]] < _NEGLIGIBLE_WORK:
            chosen.pop()  # In float, the last layer gives no two classes the very same score.
        tick = steps("quantising", len(_EQUALISATIONS) * len(self._work))
        trials = (self._equalised(amount, chosen, tick) for amount in _EQUALISATIONS)
        _, quantizer, comparison = min(trials, key=lambda trial: trial[0])

        # Find the section whose return to float helps most, and then the layers within it.
        tick, cost = (
            steps("finding sensitive layers", 2 * _SECTIONS),
            self._cost(chosen, comparison),
        )
        sections = self._without_each(quantizer, chosen, _split(chosen), tick)
        if sections:
            worst = min(sections, key=lambda section: section[1])[2]
            sections += self._without_each(quantizer, chosen, _split(worst), tick)
        for alone, _, section in sorted(sections, key=lambda section: section[0])[:_SECTIONS]:
            fewer = [layer for layer in chosen if layer not in section]
            if alone < self._cost(chosen, comparison) + 0.1 and 0 < len(fewer) < len(chosen):
                after = self._compare(quantizer, fewer)
                if (lower := self._cost(fewer, after)) < 0.98 * cost:
                    chosen, cost, comparison = fewer, lower, after
        return Found(quantizer.network(chosen), len(chosen))

    def _equalised(
        self, amount: float, chosen: list[Layer], tick: Callable[[], object]
    ) -> tuple[float, Quantizer, Comparison]:
        quantizer = Quantizer(self._network, self._seen, amount)
        quantizer.round_weights(self._threads, tick)
        comparison = self._compare(quantizer, chosen)
        return comparison.noise, quantizer, comparison

    def _without_each(
        self,
        quantizer: Quantizer,
        chosen: list[Layer],
        sections: list[list[Layer]],
        tick: Callable[[], object],
    ) -> list[tuple[float, float, list[Layer]]]:
        """The cost and the noise with each section in float."""
        found = []
        for section in sections if len(sections) > 1 else ():
            fewer = [layer for layer in chosen if layer not in section]
            comparison = self._compare(quantizer, fewer)
            found.append((self._cost(fewer, comparison), comparison.noise, section))
            tick()
        return found

    def _compare(self, quantizer: Quantizer, chosen: list[Layer]) -> Comparison:
        return Comparison(self._exact, self._run(quantizer.network(chosen)))

    def _cost(self, chosen: list[Layer], comparison: Comparison) -> float:
        saved = (1 - _INT8_COST) * sum(self._work[layer] for layer in chosen)
        return 1 - saved + comparison.likely_share(self._goal)


def _split(layers: Sequence[Layer]) -> list[list[Layer]]:
    parts = np.array_split(np.arange(len(layers)), min(_SECTIONS, len(layers)))
    return [[layers[number] for number in part] for part in parts]
