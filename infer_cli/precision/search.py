"""Trying how far to equalise, and which layers to leave in float, on the user's images."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import Layer
from infer_cli.precision.layouts import Layout
from infer_cli.precision.margins import Comparison
from infer_cli.precision.network import Batch, Network
from infer_cli.precision.quantizer import USUAL_EQUALISATION, Quantizer, Tick
from infer_cli.precision.selection import without_noisy_layers, work_shares, worthwhile_layers
from infer_cli.support.arrays import Array

BeginStage = Callable[[str, int], Tick]  # Takes a stage's name and its number of steps.

TRIAL_IMAGES = 48

_EQUALISATIONS = (USUAL_EQUALISATION, 0.9, 0.4, 0.0)
_LENIENCY_FOR_SUSPECTS = 0.1
_SUSPECTS_IN_INT8 = (0, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1)
_SECTIONS = 6
# Of a multiplication in float. Constants, so that the choice is repeatable. OpenVINO's layout is
# chosen for networks that spend much of their time on other things.
_INT8_COSTS = {"cpu": 0.3, "openvino": 0.55}


def scores(
    network: Network, batches: Iterable[Batch], size: int, threads: int, device: str = "cpu"
) -> Array:
    """Run a network on batches of `size`, and return one row of scores for each image."""
    model, pending = network.on_cpu([network.scores], threads, threads, device), iter(batches)
    rows: list[Array] = []

    def run(batch: Batch) -> Array:
        return model.predict([batch.tensor])[0].reshape(size, -1)[: batch.count]

    with model, ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pending, 4 * threads)):
            rows += pool.map(run, chunk)
    return np.concatenate(rows)


class Trial(NamedTuple):
    """How well one amount of equalisation and one choice of int8 layers did."""

    quantizer: Quantizer
    int8_layers: list[Layer]
    noise: float
    cost: float
    """The int8 pass plus the float pass for the share run again, where a float pass costs 1."""


def cheapest(
    calibration: Calibration,
    layout: Layout,
    run: Callable[[Network], Array],
    goal: float,
    begin: BeginStage,
) -> Trial:
    """Search for the trial of the least cost. `run` gives a network's scores on a few images."""
    logits = calibration.network.decision.logits
    reference = logits(run(calibration.network))
    work = work_shares(calibration)

    def attempt(quantizer: Quantizer, layers: list[Layer], skip: Sequence[Layer] = ()) -> Trial:
        layers = [layer for layer in layers if layer not in skip]
        comparison = Comparison(reference, logits(run(quantizer.network(layers))))
        saved = (1 - _INT8_COSTS[layout.device]) * sum(work[layer] for layer in layers)
        cost = 1 - saved + comparison.share_run_again(goal)
        return Trial(quantizer, layers, comparison.noise, cost)

    def each_section_in_float(layers: list[Layer]) -> list[tuple[Trial, list[Layer]]]:
        trials = []
        for part in np.array_split(range(len(layers)), _SECTIONS) if len(layers) > 1 else ():
            if section := [layers[number] for number in part]:
                trials.append((attempt(best.quantizer, candidates, skip=section), section))
                tick()
        return trials

    def noise_for_work(layer: Layer) -> float:
        tick()
        return attempt(best.quantizer, [layer]).noise ** 2 / work[layer]

    def without_noisy(quantizer: Quantizer, leniency: float = 1) -> list[Layer]:
        return without_noisy_layers(calibration, quantizer, worthwhile, leniency)

    worthwhile = worthwhile_layers(calibration, layout)
    tick = begin("quantising", len(_EQUALISATIONS) * len(work))
    quantizers = (Quantizer(calibration, amount, tick, layout) for amount in _EQUALISATIONS)
    first = next(quantizers)
    candidates = without_noisy(first)  # The same for each amount, so that they can be compared.
    tried = (attempt(quantizer, candidates) for quantizer in chain([first], quantizers))
    best = min(tried, key=lambda trial: trial.noise)
    del first

    # In a depthwise network the noisy layers are scattered, so each suspect is tried by itself.
    quiet = without_noisy(best.quantizer, _LENIENCY_FOR_SUSPECTS)
    if layout.device == "openvino" and (suspects := [x for x in worthwhile if x not in quiet]):
        tick = begin("finding sensitive layers", len(suspects))
        suspects.sort(key=noise_for_work)
        counts = sorted({round(share * len(suspects)) for share in _SUSPECTS_IN_INT8})
        choices = (attempt(best.quantizer, quiet + suspects[:count]) for count in counts)
        return min(best, *choices, key=lambda trial: trial.cost)

    # Otherwise find the section whose return to float helps most, and then the layers within it.
    tick = begin("finding sensitive layers", 2 * _SECTIONS)
    if trials := each_section_in_float(candidates):
        trials += each_section_in_float(min(trials, key=lambda pair: pair[0].noise)[1])
    for alone, section in sorted(trials, key=lambda pair: pair[0].cost)[:_SECTIONS]:
        remaining = set(best.int8_layers).difference(section)
        if alone.cost < best.cost + 0.1 and 0 < len(remaining) < len(best.int8_layers):
            trial = attempt(best.quantizer, best.int8_layers, skip=section)
            best = trial if trial.cost < 0.98 * best.cost else best
    return best
