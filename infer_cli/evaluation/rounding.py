"""Telling a changed answer from one that the baseline's own run rounded the other way.

A long `classify` job runs in guarded low precision, and so gives another class than fp32 for a very
few close calls. `eval` runs in fp32, and must not take those for a change in the model.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from infer_cli.errors import Error
from infer_cli.evaluation.changes import Comparison
from infer_cli.jobs.classifier import Classifier
from infer_cli.sources.source import Source
from infer_cli.spec.results import Result
from infer_cli.support.notes import collecting

_LEAST_IMAGES = 32  # A shorter job runs in fp32.
_MOST_SHARE = 0.01  # The guard aims at a fifth of this. Any more are changes.
_SCORE_TOLERANCE = 0.1  # Other processors round bfloat16 a little differently.


def rounded_otherwise(
    comparison: Comparison,
    results: Mapping[Source, Result],
    classifier: Classifier,
    as_judged: Callable[[Result], Result],
) -> dict[Source, Result]:
    """Return the images for which low precision gives the baseline's class and score again."""
    before = comparison.records
    differing = {
        source: record
        for source, result in results.items()
        if (record := before.get(source.key)) and record.top and record.top[0].score is not None
        if not result.error and comparison.has_changed(record, result)
    }
    if len(before) < _LEAST_IMAGES or not 0 < len(differing) <= 1 + _MOST_SHARE * len(before):
        return {}
    from infer_cli.runners.guarded.starting import unguarded_results

    with suppress(Error), collecting():
        again = unguarded_results(classifier.spec, classifier.context, list(differing))
        return {
            source: result
            for (source, record), result in zip(differing.items(), map(as_judged, again))
            if not comparison.has_changed(record, result)
            and math.isclose(result.score or 0, record.top[0].score or 0, rel_tol=_SCORE_TOLERANCE)
        }
    return {}
