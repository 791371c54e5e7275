"""A checkpoint's weights by name, and the record of which of them a builder has used."""

import itertools
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from infer_cli.formats.tape import Tape
from infer_cli.models.parts import NoHead
from infer_cli.models.weights import read_weights
from infer_cli.support.arrays import Array

NO_HEAD = ""  # Stands for the classification layer of a backbone, which has none.


class UnsupportedArchitecture(Exception):
    """The checkpoint is of an architecture, or has a part, that no builder knows."""


class Linear(NamedTuple):
    """The weights of a linear layer, which can be split or scaled before they become nodes."""

    layer: str
    weight: Array  # Shaped (outputs, inputs).
    bias: Array | None

    def split(self, count: int) -> list["Linear"]:
        """Return the layers that each give one of `count` equal parts of this one's outputs."""
        biases = [None] * count if self.bias is None else np.split(self.bias, count)
        return [Linear(self.layer, *part) for part in zip(np.split(self.weight, count), biases)]

    def scaled(self, scale: Array | None) -> "Linear":
        """Return the layer with a layer scale, one factor for each output, folded in."""
        if scale is None:
            return self
        bias = None if self.bias is None else self.bias * scale
        return Linear(self.layer, self.weight * scale[:, None], bias)


class WeightTape(Tape):
    """A tape that takes its weights from safetensors files, and knows which it has used.

    A `layer` argument is the name of a PyTorch module: the prefix of its weights' names.
    """

    def __init__(self, model_name: str, files: Callable[[], list[Path]]) -> None:
        super().__init__()
        self.ignored = ["num_batches_tracked", "mask_token"]  # In names that may be left unused.
        self._model_name = model_name
        self._files = files
        self._taken: dict[str, tuple[int, ...]] = {}  # The shapes of the weights that were used.
        self.needs_head, self._base_prefix = True, ""

    def do_without_head(self, base_prefix: str) -> None:
        """Have a classifier's builder end at the features. Call this before any weight is read.

        transformers saves a backbone without the `base_prefix` that it has inside a classifier.
        """
        self.needs_head, self._base_prefix = False, base_prefix
        self.ignored += ["pooler.", "decoder."]

    @cached_property
    def _unused(self) -> dict[str, Array]:
        weights = (item for path in self._files() for item in read_weights(path))
        # The prefix is from transformers' wrapper.
        named = {name.removeprefix("timm_model."): array for name, array in weights}
        prefix = self._base_prefix
        return {prefix + name.removeprefix(prefix): array for name, array in named.items()}

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self._unused or f"{layer}.weight" in self._taken

    def find(self, *layers: str) -> str:
        """Return the first of these names for one layer that the checkpoint uses."""
        for layer in filter(self.has, layers):
            return layer
        raise UnsupportedArchitecture(f"it has no {layers[0]}.weight")

    def numbered(self, prefix: str) -> list[str]:
        """List the modules `prefix.0`, `prefix.1` and so on, for as long as they have weights."""
        names = [name for name in (*self._unused, *self._taken) if name.startswith(prefix)]
        modules = (f"{prefix}.{number}" for number in itertools.count())
        return [*itertools.takewhile(lambda m: any(n.startswith(f"{m}.") for n in names), modules)]

    def shape(self, layer: str) -> tuple[int, ...]:
        if not self.has(layer):
            raise UnsupportedArchitecture(f"it has no {layer}.weight")
        name = f"{layer}.weight"
        return self._taken[name] if name in self._taken else self._unused[name].shape

    def take(self, name: str) -> Array:
        """Return a weight, mark it as used, and name the next nodes after its layer."""
        if name not in self._unused:
            raise UnsupportedArchitecture(f"it has no {name}")
        self.layer = name.rpartition(".")[0]
        self._taken[name] = self._unused[name].shape
        return self._unused.pop(name)

    def take_optional(self, *names: str) -> Array | None:
        """Take the first of these weights that the checkpoint has, if it has any."""
        return next((self.take(name) for name in names if name in self._unused), None)

    def take_linear(self, layer: str) -> Linear:
        """Take the weights of a linear layer, or of a 1x1 convolution that stands for one."""
        weight = self.take(f"{layer}.weight")
        return Linear(layer, weight.reshape(weight.shape[:2]), self.take_optional(f"{layer}.bias"))

    def bias(self, layer: str) -> list[Array]:
        return [self.take(f"{layer}.bias")] if f"{layer}.bias" in self._unused else []

    def require_head(self, *names: str) -> str:
        """Return the classification layer, which has one of these names or of the usual ones."""
        for layer in filter(self.has, names or ("fc", "fc.1", "classifier", "classifier.1")):
            return layer
        self.refuse_missing_head()
        return NO_HEAD

    def refuse_missing_head(self) -> None:
        """Raise `NoHead`, unless a backbone is what is being built."""
        if self.needs_head:
            problem = "has no classification head that we know: it may be a feature extractor"
            raise NoHead(f"{self._model_name} {problem}")

    def check_all_used(self) -> None:
        """Refuse leftover weights: their layers were not built, so the answers would be wrong."""
        for name in self._unused:
            if not any(part in name for part in self.ignored):
                raise UnsupportedArchitecture(f"it has layers of an unknown kind, such as {name}")
