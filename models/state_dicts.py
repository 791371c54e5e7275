"""Undoing what training does to the names of a network's weights.

Wrappers put a prefix before every name, and fine-tuning replaces the classification head. These
functions look only at names and shapes, so they serve NumPy's arrays and PyTorch's tensors alike.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from infer_cli.support.notes import note

EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
"""In the name of a copy of the weights that is a moving average over the steps of training."""

# From DataParallel, torch.compile and activation checkpointing, each of which can wrap any layer.
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module)\.")
_COUNTERS = ("n_averaged", "total_ops", "total_params")  # From AveragedModel, and thop's profiler.
_FOR_TRAINING = re.compile(r"loss|criterion|metric|acc", re.IGNORECASE)
_LEAST_SHARE = 0.3  # Of all tensors, for a prefix to be a whole network and not one of its blocks.


class _Shaped(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...


T = TypeVar("T", bound=_Shaped)


class Misfit(Exception):
    """The weights are not those of the network. The message is a clause about them."""

    hint: str | None = None


class OtherNames(Misfit):
    """The weights lack even the network's first layer, so they may be another library's."""


class UnknownHead(Misfit):
    """The layers after the backbone are not one linear layer."""

    hint = "export the whole network to ONNX from the code that defines it"


class Ends(NamedTuple):
    """The names of a network's first layer and of its last: the two that fine-tuning resizes."""

    stem: str
    heads: tuple[str, ...]  # A distilled network has two.


def unwrapped(weights: Mapping[str, T]) -> dict[str, T]:
    """Remove what PyTorch's own wrappers add to a state dict."""
    kept = (name for name in weights if not name.endswith(_COUNTERS))
    return {_WRAPPER.sub("", name): weights[name] for name in kept}


def renamed(weights: Mapping[str, T], ends: Ends) -> tuple[dict[str, T], str | None]:
    """Return a network's weights under its own names, or raise `Misfit`.

    If the weights hold several networks, the prefix of the one that was taken is returned too.
    """
    weights = unwrapped(weights)
    prefixes = _network_prefixes(list(weights), f"{ends.stem}.weight")
    prefix = min(prefixes, key=lambda text: (not EMA.search(text), "teacher" in text, text))
    inside = {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}
    outside = {n: w for n, w in weights.items() if not n.startswith(tuple(prefixes))}
    head = ends.heads[0]
    if f"{head}.weight" not in inside and not _move_layer(inside, inside, _places_of(head), head):
        # A backbone without a head, to which the wrapper adds its own.
        if not _move_layer(outside, inside, [".+"], head):
            raise Misfit("they have no classification head, and may be a feature extractor's")
        unused = [name for name in outside if not _FOR_TRAINING.search(name.rpartition(".")[0])]
    else:
        unused = _linear_layers(outside)
    if unused:
        raise UnknownHead(f"they have more than the network and one head, such as {unused[0]}")
    return inside, prefix.removesuffix(".") if prefixes[1:] else None


def note_choice(name: str, chosen: str | None) -> None:
    if chosen:
        note(f"{name} holds several sets of weights; using those under {chosen!r}")


def _network_prefixes(names: list[str], stem: str) -> list[str]:
    """Return what comes before the names of each network that starts with the weight `stem`."""
    found = [name.removesuffix(stem) for name in names if f".{name}".endswith(f".{stem}")]
    outer = [p for p in found if not any(p != other and p.startswith(other) for other in found)]
    least = _LEAST_SHARE * len(names)
    if prefixes := [p for p in outer if sum(name.startswith(p) for name in names) > least]:
        return prefixes
    raise OtherNames(f"they have no {stem}")


def _places_of(head: str) -> list[str]:
    """Return patterns for where a new head may be: in a Sequential, or in its parent's place."""
    return [rf"{re.escape(name)}(\.\d+)*" for name in (head, head.rpartition(".")[0]) if name]


def _linear_layers(weights: Mapping[str, T]) -> list[str]:
    """List the layers that have a matrix or a kernel."""
    names = (name for name in weights if name.endswith(".weight") and len(weights[name].shape) > 1)
    return [name.removesuffix(".weight") for name in names]


def _move_layer(source: dict[str, T], target: dict[str, T], places: list[str], head: str) -> bool:
    """Rename the one linear layer at the first of `places` that has any. Return whether one did."""
    for place in places:
        layers = sorted(name for name in _linear_layers(source) if re.fullmatch(place, name))
        if layers[1:]:  # The activations between them leave no trace in the weights.
            raise UnknownHead(f"their head has several layers, such as {' and '.join(layers[:2])}")
        if layers:
            for part in ("weight", "bias"):
                if f"{layers[0]}.{part}" in source:
                    target[f"{head}.{part}"] = source.pop(f"{layers[0]}.{part}")
            return True
    return False
