"""`--threshold`: making two classes of one output, or letting a picture have several labels."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from infer_cli.errors import Error
from infer_cli.preprocess.checks import finite_number
from infer_cli.spec.families import stored
from infer_cli.spec.heads.monotonic import MonotonicHead, Sigmoid, Softmax
from infer_cli.spec.heads.thresholded import MultiLabel, ThresholdHead, TwoClasses
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note


def apply_threshold(spec: Spec, threshold: float | None) -> Spec:
    """Return the Spec with the head that a threshold, or two labels for one output, call for."""
    threshold = _stored_threshold(spec) if threshold is None else threshold
    if threshold is None and len(spec.labels.names) < 2:
        hint = "give two labels, the low side's first, with --labels, or give --threshold"
        note(
            f"this model has one output, so its records are all of class 0; for two classes, {hint}"
        )
        return spec
    spec = with_threshold(spec, threshold)
    head = spec.head
    if isinstance(head, MultiLabel) and _are_exclusive(spec, head.base):
        remedy = "; if a picture can have several, give --scores sigmoid"
        shared = "this model's scores add up to 1, so few labels can reach --threshold together"
        note(shared + remedy if isinstance(head.base, Softmax) else shared)
    if (facts := stored.optimization(spec.graph)) and facts["guarded"]:
        own = stored.number(spec.graph, "threshold")
        if head.threshold != (
            _default_threshold(spec) if own is None and spec.classes == 2 else own
        ):
            hint = f"optimize the original with --threshold {head.threshold:g}"
            note(
                f"this model's guard was not made for this threshold, so answers may differ; {hint}"
            )
    return spec


def _stored_threshold(spec: Spec) -> float | None:
    """Return the model's own threshold, on the scale of the scores that are now asked for."""
    threshold, scores = stored.number(spec.graph, "threshold"), stored.value(spec.graph, "scores")
    if threshold is None or scores in (None, spec.head.name):
        return threshold
    if scores == "sigmoid" and not spec.gives_probabilities and 0 < threshold < 1:
        return math.log(threshold / (1 - threshold))
    raise Error(f"this model's own threshold is for --scores {scores}", hint="give --threshold too")


def with_threshold(spec: Spec, threshold: float | None = None) -> Spec:
    """Return the Spec with a threshold. By default that is 0.5, or 0 for raw logits."""
    if isinstance(base := spec.head, ThresholdHead):
        return spec
    if not isinstance(base, MonotonicHead):
        raise Error("--threshold needs scores, and this model gives only a class index")
    threshold = _default_threshold(spec) if threshold is None else threshold
    threshold = finite_number("threshold", threshold)
    if spec.gives_probabilities and not 0 <= threshold <= 1:
        raise Error(f"--threshold is {threshold:g}, but scores run from 0 to 1")
    outputs, labels = spec.output.classes, spec.labels
    if outputs == 1 and isinstance(base, Softmax):  # The softmax of one number is always 1.
        base = Sigmoid(base.name)
    if outputs == 1 and len(labels.names) == 1:
        synsets = ["", *labels.synsets] if labels.synsets else ()
        labels = replace(labels, names=[f"not {labels[0]}", labels[0]], synsets=synsets)
    is_binary = outputs == 1 or (outputs == 2 and _are_exclusive(spec, base))
    kind = TwoClasses if is_binary else MultiLabel
    head = kind(base.name, base, spec.gives_probabilities, threshold=threshold)
    return replace(spec, head=head, labels=labels)


def with_sides(spec: Spec) -> Spec:
    """Return the Spec by which answers are judged: a lone score counts by the side it is on."""
    return with_threshold(spec) if spec.gives_lone_score else spec


def as_judged(spec: Spec) -> Callable[[Result], Result]:
    """Return a function that turns a result of this Spec into one of `with_sides(spec)`."""
    judged = with_sides(spec)
    if judged is not spec and isinstance(judged.head, TwoClasses):
        return partial(judged.head.from_score, labels=judged.labels)
    return lambda result: result


def can_be_multi_label(spec: Spec) -> bool:
    """Whether the model has a score for each of several labels, whatever the others have."""
    if isinstance(spec.head, MonotonicHead):
        return spec.classes != 1 and not _are_exclusive(spec, spec.head)
    return isinstance(spec.head, MultiLabel)


def _are_exclusive(spec: Spec, base: MonotonicHead) -> bool:
    """Whether the scores are shares of one whole."""
    if isinstance(base, Softmax | Sigmoid):
        return isinstance(base, Softmax)
    ending = spec.graph.summary["outputs"][spec.output.position]["ending"] or ""
    return spec.gives_probabilities and not ending.endswith("Sigmoid")


def _default_threshold(spec: Spec) -> float:
    return 0.5 if spec.gives_probabilities else 0.0
