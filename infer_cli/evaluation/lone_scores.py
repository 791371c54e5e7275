"""Reading a baseline whose records hold the score of a model's one output, and no real class."""

from collections.abc import Mapping
from pathlib import Path

from infer_cli.evaluation.baseline import BaselineRecord
from infer_cli.jobs.state import settings_of_output
from infer_cli.spec.heads.thresholded import TwoClasses
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import with_sides
from infer_cli.support.notes import note


def by_side(
    records: Mapping[str, BaselineRecord], path: Path, spec: Spec
) -> Mapping[str, BaselineRecord]:
    """Give each lone score the class of the side that it is on. Other records stay as they are."""
    judged = with_sides(spec)
    if not isinstance(head := judged.head, TwoClasses) or not _are_lone(records, path, spec):
        return records
    return {
        key: record._replace(top=head.from_score(Result("", record.top), judged.labels).top)
        for key, record in records.items()
    }


def _are_lone(records: Mapping[str, BaselineRecord], path: Path, spec: Spec) -> bool:
    """Lone scores are all of class 0, but so are two classes if every image is on the low side."""
    tops = [record.top for record in records.values() if record.top]
    if any(len(top) > 1 or top[0].index != 0 or top[0].score is None for top in tops):
        return False
    judged, names = with_sides(spec), {top[0].label for top in tops}
    if names != {"0"}:  # A model's only label names the high side.
        return names == {judged.labels[1]} and judged.labels[0] == f"not {judged.labels[1]}"
    if spec.output.classes != 1 and judged.labels[0] == "0":
        return False
    if settings := settings_of_output(path):
        return "threshold" not in settings
    # The low side's score is 1 less the output, or for raw scores its negative.
    least = (1 if judged.gives_probabilities else 0) - (judged.threshold or 0)
    if judged.labels[0] != "0" or spec.gives_lone_score:
        return True
    if any((top[0].score or 0) < least - 1e-5 for top in tops):
        return True
    note(f"every record in {path} is of class 0; it is taken to be made with --threshold too")
    return False
