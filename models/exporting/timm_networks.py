"""Creating a network with timm, sized for the weights that it is to hold."""

import json
import math
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch

from infer_cli.errors import ModelError, suggest
from infer_cli.formats.folders import MODEL_CONFIG
from infer_cli.models.configs import read_config
from infer_cli.models.exporting.networks import (
    Network,
    Weights,
    load_strictly,
    outer_layers,
    read_tensors,
)
from infer_cli.models.exporting.tracing import save_checked
from infer_cli.models.parts import Part
from infer_cli.models.state_dicts import Ends, Misfit, note_choice, renamed, unwrapped

Factory = Callable[..., Any]  # It takes the keywords of `timm.create_model`.

# What timm's modules call the function that renames the weights of its earlier releases.
_FILTERS = ("checkpoint_filter_fn", "_checkpoint_filter_fn", "_filter_fn")


def export(name: str, config_file: str, weights: list[str], target: str, part: Part) -> None:
    """Export a checkpoint that has timm's config.json."""
    config = read_config(Path(config_file))
    if not knows(architecture := str(config["architecture"])):
        message = f"timm {timm.__version__} has no {architecture}, which {name} needs"
        raise ModelError(message, hint="check the name in its config.json, or upgrade timm")
    pooling = (config.get("model_args") or {}).get("global_pool", config.get("global_pool"))
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as folder:
        # timm reads a config only from a folder, and takes a bare one for its oldest layout.
        if not config.keys() & {"pretrained_cfg", "input_size"}:
            usual = timm.get_pretrained_cfg(architecture)
            config["pretrained_cfg"] = usual.to_dict() if usual else {}
        Path(folder, MODEL_CONFIG).write_text(json.dumps(config))
        try:
            source, tensors = f"local-dir:{folder}", read_tensors(weights)
            network = load(name, source, tensors, pooling, has_head=part == "classifier")
        except Misfit as misfit:
            message = f"the weights of {name} do not fit its config.json: {misfit}"
            raise ModelError(message, hint=misfit.hint) from None
    save_checked(name, network, Path(target), {})


def knows(architecture: str) -> bool:
    """Whether timm has an architecture. A name with a colon would be an address to load from."""
    return ":" not in architecture and bool(timm.is_model(architecture))


def check_tag(arch: str) -> None:
    """Refuse a name such as `resnet18.a1_in1k` if timm has no weights with that tag."""
    architecture, dot, _ = arch.partition(".")
    tagged = timm.list_models(f"{architecture}.*", include_tags=True)
    if dot and arch not in tagged:
        raise ModelError(f"timm has no {arch}", hint=suggest(arch, tagged or [architecture]))


def load(
    name: str, source: str, weights: Weights, pooling: str | None = None, has_head: bool = True
) -> Network:
    """Create the network that `source` names to timm, or raise `Misfit`."""
    create = partial(timm.create_model, source, exportable=True)
    # timm writes the pooling into a config, but does not read it back. Our builders do.
    if pooling and pooling != getattr(_template(create), "global_pool", None):
        create = partial(create, global_pool=pooling)
    if not has_head:
        module = create(num_classes=0)
        load_strictly(module, weights, Ends("", ()))
        return Network(module, module.pretrained_cfg["input_size"], module.pretrained_cfg)
    try:
        return _load(name, create, weights)
    except Misfit:
        with suppress(Misfit):
            return _load(name, create, _with_present_names(create(), weights))
        raise


def ends_of(module: Any) -> Ends:
    """Return the first and last layers as timm names them, or else by their order."""
    weights, found = module.state_dict(), outer_layers(module)

    def named(key: str) -> tuple[str, ...]:
        value = module.pretrained_cfg.get(key) or ()
        names = [value] if isinstance(value, str) else value
        return tuple(name for name in names if f"{name}.weight" in weights)

    return Ends((*named("first_conv"), found.stem)[0], named("classifier") or found.heads)


def _load(name: str, create: Factory, weights: Weights) -> Network:
    template = _template(create)
    ends = ends_of(template)
    weights, chosen = renamed(weights, ends)
    stem, head = weights[f"{ends.stem}.weight"], weights[f"{ends.heads[0]}.weight"]
    usual_stem = template.get_parameter(f"{ends.stem}.weight")
    channels, *sides = template.pretrained_cfg["input_size"]
    changes: dict[str, Any] = {"num_classes": len(head)}
    if stem.ndim == usual_stem.ndim and stem.shape[1] != usual_stem.shape[1]:
        # Some stems fold several pixels into their channels.
        changes["in_chans"] = channels = max(1, channels * stem.shape[1] // usual_stem.shape[1])
    if side := _trained_side(template, weights):
        changes["img_size"] = sides = [side, side]
    module = create(**changes)
    load_strictly(module, weights, ends)
    note_choice(name, chosen)
    return Network(module, (channels, *sides), module.pretrained_cfg)


def _template(create: Factory) -> Any:
    """Create the network only to see its names and shapes, if possible without memory for them."""
    with suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        return create(num_classes=2)
    return create(num_classes=2)


def _trained_side(template: Any, weights: Weights) -> int | None:
    """Return the side of a ViT's images, if its position embedding is not of the usual length."""
    usual, given = getattr(template, "pos_embed", None), weights.get("pos_embed")
    with suppress(AttributeError, ValueError):  # Other networks have such a weight too.
        if usual is not None and given is not None and given.ndim == usual.ndim == 3:
            patches = template.patch_embed.num_patches + given.shape[1] - usual.shape[1]
            if patches != template.patch_embed.num_patches:
                return math.isqrt(patches) * int(template.patch_embed.patch_size[0])
    return None


def _with_present_names(module: Any, weights: Weights) -> Weights:
    """Rename the weights of an earlier timm, as timm does when it loads pretrained ones."""
    entry_point = timm.models.model_entrypoint(module.pretrained_cfg["architecture"])
    functions = vars(sys.modules[entry_point.__module__])
    for function in filter(None, map(functions.get, _FILTERS)):
        with suppress(Exception):  # It is not written for weights of another architecture.
            return dict(function(unwrapped(weights), module))
    raise Misfit("timm knows no other names for them")
