"""Noticing true classes whose numbers are one away from the model's indices."""

from collections.abc import Mapping

from infer_cli.evaluation.metrics import Classes
from infer_cli.sources.source import Source
from infer_cli.spec.labels import IMAGENET_CLASSES, SPARE_CLASS
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note

_LEAST_ACCURACY = 0.1  # Below this, a shift that does better may do so by chance.


def checked(
    truth: dict[Source, Classes], results: Mapping[Source, Result], spec: Spec
) -> dict[Source, Classes]:
    """Return the truth, shifted if it plainly leaves out the model's background class.

    Any other shift that fits far better only gets a note, since the model may be what is wrong.
    """
    count, numbers = spec.classes, {n for true in truth.values() for n in true}

    def right_with(shift: int) -> list[int]:
        return [n for s, true in truth.items() for n in true if results[s].index == n + shift]

    shifts = [s for s in (1, -1) if all(0 <= n + s < (count or 2**31) for n in numbers)]
    shift = max(shifts, key=lambda s: len(right_with(s)), default=0)
    written, shifted = (len(right_with(s)) / len(truth) for s in (0, shift))
    if shifted <= 2 * written or shifted < _LEAST_ACCURACY:
        return truth
    figures = f"top-1 is {shifted:.1%} with that offset, and {written:.1%} without"
    has_background = count == IMAGENET_CLASSES + 1 or SPARE_CLASS in spec.labels[0].lower()
    # One class that is taken for its neighbour is an ordinary mistake.
    is_plain = 0 in numbers or len(set(right_with(1))) > 1
    if shift == 1 and has_background and is_plain:
        cause = f"the true classes are numbered without the model's class 0, {spec.labels[0]!r}"
        note(f"{cause}, so 1 is added to each: {figures}")
        return {source: tuple(n + 1 for n in true) for source, true in truth.items()}
    doubt = f"the true classes may be numbered 1 {'lower' if shift == 1 else 'higher'}"
    note(
        f"{doubt} than the model's: {figures}; they are scored as written, so renumber or name them"
    )
    return truth
