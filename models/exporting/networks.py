"""What the libraries' loaders share: reading weights, and putting them into a network."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from infer_cli.errors import ModelError
from infer_cli.models.state_dicts import Ends, Misfit

Weights = Mapping[str, torch.Tensor]

# Inception and GoogLeNet have side heads, which serve only in training.
_SIDE_HEADS = ("AuxLogits.", "aux1.", "aux2.")


class Network(NamedTuple):
    """A network with its weights loaded."""

    module: torch.nn.Module
    image_shape: tuple[int, ...]  # Channels, height and width.
    preprocessing: Mapping[str, Any]  # The usual one, under the keys of timm's `pretrained_cfg`.


def read_tensors(paths: Iterable[str]) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for path in paths:
        try:
            weights |= load_file(path)
        except SafetensorError as error:
            hint = "delete it and download it again; in a git clone, run git lfs pull"
            raise ModelError(f"cannot read {path}: {error}", hint=hint) from error
    return weights


def outer_layers(module: torch.nn.Module) -> Ends:
    """Take the first and the last layer that have a matrix or a kernel as the stem and the head."""
    names = [n for n, w in module.named_parameters() if n.endswith(".weight") and w.ndim > 1]
    return Ends(names[0].removesuffix(".weight"), (names[-1].removesuffix(".weight"),))


def load_strictly(module: torch.nn.Module, weights: Weights, ends: Ends) -> None:
    """Load the weights, or raise `Misfit` unless they are just those that the network has."""
    wanted, given = module.state_dict(), dict(weights)
    for bias in {f"{head}.bias" for head in ends.heads} & wanted.keys():
        given.setdefault(bias, torch.zeros_like(wanted[bias]))  # A new head may have none.
    for name, tensor in wanted.items():
        if name.endswith("num_batches_tracked"):
            given[name] = tensor
        elif name not in given:
            raise Misfit(f"they have no {name}")
        elif given[name].shape != tensor.shape:
            shapes = f"{list(given[name].shape)}, where the network's is {list(tensor.shape)}"
            raise Misfit(f"the shape of {name} is {shapes}")
    computed = dict(module.named_buffers())  # Earlier releases saved some of these tables.
    for name in given:
        if name not in wanted and name not in computed and not name.startswith(_SIDE_HEADS):
            raise Misfit(f"they have layers that the network lacks, such as {name}")
    module.load_state_dict({name: given[name] for name in wanted})
