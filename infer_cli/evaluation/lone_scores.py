"""Reading a baseline whose records hold the score of a model's one output, and no real class."""

from collections.abc import Mapping
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.evaluation.baseline import BaselineRecord
from infer_cli.jobs.state import settings_of_output
from infer_cli.spec.heads.thresholded import TwoClasses
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import with_sides
from infer_cli.support.notes import note

_ROUNDING = 1e-5  # Of the scores in records.


def by_side(
    records: Mapping[str, BaselineRecord], path: Path, spec: Spec
) -> Mapping[str, BaselineRecord]:
    """Give each lone score the class of the side that it is on. Other records stay as they are."""
    judged = with_sides(spec)
    if not isinstance(head := judged.head, TwoClasses) or not _are_lone(records, path, spec):
        return records
    made_with = (settings_of_output(path) or {}).get("scores", head.name)
    scores = (record.top[0].score or 0 for record in records.values() if record.top)
    are_logits = judged.gives_probabilities and not all(0 <= score <= 1 for score in scores)
    if are_logits or (made_with == "sigmoid" and not judged.gives_probabilities):
        hint = "give both runs the same --scores, or make the baseline with --threshold"
        raise Error(f"the baseline {path} holds another kind of scores", hint=hint)
    return {
        key: record._replace(top=head.from_score(Result("", record.top), judged.labels).top)
        for key, record in records.items()
    }


def _are_lone(records: Mapping[str, BaselineRecord], path: Path, spec: Spec) -> bool:
    """Lone scores are all of class 0, but so are two classes if every image is on the low side."""
    tops = [record.top for record in records.values() if record.top]
    if any(len(top) > 1 or top[0].index != 0 or top[0].score is None for top in tops):
        return False
    judged, name = with_sides(spec), tops[0][0].label
    low, high = judged.labels[0], judged.labels[1]
    if name == low and (name != "0" or spec.output.classes != 1):
        return False
    if settings := settings_of_output(path):
        return "threshold" not in settings and settings.get("scores") != "softmax"
    # The low side's score is 1 less the output, or for raw scores its negative.
    least = (1 if judged.gives_probabilities else 0) - (judged.threshold or 0)
    if name == high or any((top[0].score or 0) < least - _ROUNDING for top in tops):
        return True  # A model's only label names the high side.
    if spec.gives_lone_score and name == spec.labels[0]:
        return True
    are_lone = spec.gives_lone_score or name != low
    guess = "the scores of one output" if are_lone else "made with --threshold"
    note(f"the records in {path} are all of class 0, and are taken to be {guess}")
    return are_lone
