"""What has changed since a baseline, and whether the model is the better or the worse for it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from infer_cli.evaluation.baseline import UNKNOWN_INDEX, BaselineRecord
from infer_cli.evaluation.metrics import Classes, answered, is_right
from infer_cli.sources.source import Source
from infer_cli.spec.results import Prediction, Result, reaching
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note


class Comparison:
    """Compares results with a baseline's `records`, which are by key."""

    def __init__(self, records: Mapping[str, BaselineRecord], spec: Spec) -> None:
        self.records, self._spec = records, spec
        self._by_name = _classes_by_name(records, spec)
        # Records that were made without --threshold hold only the best labels.
        has_all = all(record.has_all_labels for record in records.values() if record.top)
        self._compares_sets = spec.is_multi_label and has_all
        if spec.is_multi_label and not has_all:
            note("the baseline was made without --threshold, so only the best labels are compared")

    def has_changed(self, record: BaselineRecord, result: Result) -> bool:
        if not (record.top and result.top):
            return bool(record.top) != bool(result.top)
        return self._answer_of(record) != self._answer_now(result)

    def summary(
        self, results: Mapping[Source, Result], truth: Mapping[str, Classes]
    ) -> dict[str, Any]:
        """List the images that have changed or are missing. `truth` is by key."""
        now = {source.key: result for source, result in results.items()}
        changes, paired, right_before, right_now = [], 0, 0, 0
        for key, record in self.records.items():
            result, true = now.get(key) or Result(record.path, error="missing"), truth.get(key)
            if key not in now or self.has_changed(record, result):
                effect = None if true is None else self._effect(record, result, true)
                changes.append(self._change(record, result) | {"effect": effect})
            if true is not None:
                paired += 1
                right_before += self._was_right(record, true)
                right_now += is_right(result, true, self._spec)
        fixed, broken = (sum(c["effect"] == e for c in changes) for e in ("fixed", "broken"))
        with_truth = {
            "paired": paired,
            "top1_before": right_before / max(1, paired),
            "top1": right_now / max(1, paired),
            "drop": (right_before - right_now) / max(1, paired),
            "f1_drop": self._f1_drop(now, truth) if self._compares_sets else None,
            "fixed": fixed,
            "broken": broken,
            "p_value": mcnemar(fixed, broken),
        }
        return {
            "compared": len(self.records),
            "changed": len(changes),
            "new": len(now.keys() - self.records.keys()),
            **(with_truth if paired else dict.fromkeys(with_truth) | {"paired": 0}),
            "changes": changes,
        }

    def _f1_drop(self, now: Mapping[str, Result], truth: Mapping[str, Classes]) -> float:
        """Top-1 is blind to all but the best of several labels, and micro F1 is not."""
        keys = [key for key in self.records if key in truth]

        def f1(answers: list[set[int]]) -> Fraction:
            right = sum(len(answer.intersection(truth[key])) for key, answer in zip(keys, answers))
            total = sum(len(answer) + len(truth[key]) for key, answer in zip(keys, answers))
            return Fraction(2 * right, total) if total else Fraction(1)

        before = f1([self._answer_of(self.records[key]) for key in keys])
        return float(before - f1([self._answer_now(now.get(key, Result(key))) for key in keys]))

    def _change(self, record: BaselineRecord, result: Result) -> dict[str, Any]:
        change: dict[str, Any] = {
            "path": result.path,
            "before_index": record.top[0].index if record.top else None,
            "before_label": record.top[0].label if record.top else None,
            "index": result.index,
            "label": result.label,
            "error": result.error,
        }
        if self._compares_sets:
            change["before_labels"] = [p.label for p in self._given(record)]
            change["labels"] = [self._spec.labels[i] for i in answered(result, self._spec)]
        return change

    def _effect(self, record: BaselineRecord, result: Result, true: Classes) -> str | None:
        """An image is fixed if it has fewer wrong or missing labels than before."""

        def mistakes(answer: set[int], has_failed: bool) -> float:
            if self._compares_sets:
                return math.inf if has_failed else len(answer.symmetric_difference(true))
            return answer.isdisjoint(true)

        before = mistakes(self._answer_of(record), not record.top)
        after = mistakes(self._answer_now(result), not result.top)
        return "fixed" if after < before else "broken" if after > before else None

    def _was_right(self, record: BaselineRecord, true: Classes) -> bool:
        if not record.top:
            return False
        if not true:
            return not reaching(record.top, self._spec.threshold or 0)
        return self._index_now(record.top[0]) in true

    def _given(self, record: BaselineRecord) -> tuple[Prediction, ...]:
        """An unsure multi-label record holds its best label though that may fall short."""
        if not self._compares_sets:
            return record.top[:1]
        falls_short = record.unsure and not reaching(record.top, self._spec.threshold or 0)
        return () if falls_short else record.top

    def _answer_of(self, record: BaselineRecord) -> set[int]:
        return {self._index_now(prediction) for prediction in self._given(record)}

    def _answer_now(self, result: Result) -> set[int]:
        if self._compares_sets:
            return set(answered(result, self._spec))
        return {p.index for p in result.top[:1]}

    def _index_now(self, before: Prediction) -> int:
        """Find a class of the baseline's in the model: by name, and among namesakes by index."""
        if self._by_name is None or not (named := self._by_name.get(before.label)):
            is_unnamed = before.index == UNKNOWN_INDEX and before.label.isdecimal()
            return int(before.label) if is_unnamed else before.index
        if len(named) == 1 or before.index == UNKNOWN_INDEX:
            return named[0]
        return before.index if before.index in named else UNKNOWN_INDEX


def _classes_by_name(
    records: Mapping[str, BaselineRecord], spec: Spec
) -> dict[str, list[int]] | None:
    """Return the model's classes of each name, or None if the baseline has other names.

    Records show only the names that were answers, so those stand for the baseline's whole list.
    """
    classes = defaultdict(list)
    for index, name in enumerate(spec.labels.names):
        classes[name].append(index)
    for record in records.values():
        for index, label, _ in record.top if spec.is_multi_label else record.top[:1]:
            is_unnamed = label == spec.labels[index] or index == UNKNOWN_INDEX
            if label not in classes and not is_unnamed:
                other = f"the baseline's label {label!r} is not one of the model's"
                note(f"{other}, so classes are compared by index and not by name")
                return None
    return dict(classes)


def mcnemar(fixed: int, broken: int) -> float:
    """McNemar's exact test: how often equally good models would split at least this unevenly."""
    count = fixed + broken

    def chance_of(heads: int) -> float:
        ways = math.lgamma(count + 1) - math.lgamma(heads + 1) - math.lgamma(count - heads + 1)
        return math.exp(ways - count * math.log(2))

    return min(1.0, 2 * sum(map(chance_of, range(min(fixed, broken) + 1))))
