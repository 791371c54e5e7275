"""Exporting weights that have no config, through whichever of timm and torchvision they fit."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm

from infer_cli.errors import ModelError, suggest
from infer_cli.models.exporting import timm_networks, torchvision_networks
from infer_cli.models.exporting.networks import Network, Weights, read_tensors
from infer_cli.models.exporting.tracing import save_checked
from infer_cli.models.state_dicts import Misfit, OtherNames
from infer_cli.models.timm_defaults import misfit_error, usual_metadata


def export(name: str, arch: str, weights: list[str], target: str) -> None:
    network = load(name, arch, read_tensors(weights))
    save_checked(name, network, Path(target), usual_metadata(arch, network.preprocessing))


def load(name: str, arch: str, weights: Weights) -> Network:
    """The libraries share some names, such as efficientnet_b0. The weights' keys then decide."""
    loaders: list[Callable[[Weights], Network]] = []
    if timm_networks.knows(arch):
        timm_networks.check_tag(arch)
        loaders.append(partial(timm_networks.load, name, arch))
    if arch in torchvision_networks.architectures():
        loaders.append(partial(torchvision_networks.load, name, arch))
    if not loaders:
        known = [*timm.list_models(), *torchvision_networks.architectures()]
        hint = suggest(arch, known)
        if not hint.startswith("did you mean"):
            hint = "give the name that the network was created with, such as resnet18"
        raise ModelError(f"neither timm nor torchvision has an architecture {arch!r}", hint=hint)
    misfits = []
    for loader in loaders:
        try:
            return loader(weights)
        except Misfit as misfit:
            misfits.append(misfit)
    closest = min(misfits, key=lambda misfit: isinstance(misfit, OtherNames))
    raise misfit_error(name, arch, closest, weights)
