"""Telling a changed answer from one that the baseline's own run rounded the other way.

A long `classify` job runs in guarded low precision, and so gives another class than fp32 for a very
few close calls. `eval` runs in fp32, and must not take those for a change in the model.
The same goes for a short job that stayed on the CPU, when `eval` runs on a card in float16.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.evaluation.changes import Comparison
from infer_cli.jobs.classifier import Classifier
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.sources.source import Source
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import collecting

_LEAST_IMAGES = 32  # A shorter job runs in fp32.
_MOST_SHARE = 0.01  # The guard aims at a fifth of this. Any more are changes.
_TOLERANCE = 0.1  # Of a score. Other processors round bfloat16 a little differently.


def rounded_otherwise(
    comparison: Comparison,
    results: Mapping[Source, Result],
    classifier: Classifier,
    as_judged: Callable[[Result], Result],
) -> dict[Source, Result]:
    """Return the images that get the baseline's class and score again, when run as it may have."""
    before = comparison.records
    differing = {
        source: record
        for source, result in results.items()
        if (record := before.get(source.key)) and record.top and record.top[0].score is not None
        if not result.error and comparison.has_changed(record, result)
    }
    if not 0 < len(differing) <= 1 + _MOST_SHARE * len(before):
        return {}
    from infer_cli.runners.guarded.starting import unguarded_results

    context, rounded = classifier.context, dict[Source, Result]()
    reruns = [unguarded_results] if len(before) >= _LEAST_IMAGES else []
    if context.is_auto and not context.precision and nvidia.usable_cards():
        reruns.append(_results_on_cpu)
    for rerun in reruns:
        with suppress(Error), collecting():
            again = map(as_judged, rerun(classifier.spec, context, list(differing)))
            rounded |= {
                source: result
                for (source, record), result in zip(differing.items(), again)
                if not comparison.has_changed(record, result)
                and math.isclose(result.score or 0, record.top[0].score or 0, rel_tol=_TOLERANCE)
            }
    return rounded


def _results_on_cpu(spec: Spec, context: Context, sources: list[Source]) -> list[Result]:
    runner = start_runner(spec, context.replace(devices="cpu"), RunOptions(), len(sources))
    with closing(runner):
        return [result for batch in runner.run(sources) for _, result in batch]
