"""Reading pickled weights with PyTorch's `weights_only` loader, and saving them as safetensors."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping

import torch
from safetensors.torch import save_file

from infer_cli.errors import ModelError, install_hint
from infer_cli.models.exporting.worker import is_out_of_memory, reason_of
from infer_cli.models.state_dicts import EMA, note_choice, unwrapped

StateDict = dict[str, torch.Tensor]

_OLDEST_TORCH = "2.11"  # As in the extra. The loader's safety is only as good as its release.
_SAVE_AGAIN = (
    "if you trust it, load it in the code that made it, and save only the weights: "
    "`torch.save(model.state_dict(), 'weights.pth')`"
)
_USUAL_KEYS = re.compile(r"state|model|net|weights|module", re.IGNORECASE)
_OTHER_NETWORKS = re.compile(r"teacher|optim|discriminator", re.IGNORECASE)
_DEEPEST = 3  # Levels of dictionaries in which a state dict is looked for.


def unpickle(name: str, pickles: list[str], target: str) -> None:
    """Save the network's weights from a checkpoint, or from all its shards, in one file."""
    if torch.__version__ < _OLDEST_TORCH:  # This compares as a version, not as text.
        message = f"{name} is a pickle, which only PyTorch {_OLDEST_TORCH} or later may read"
        raise ModelError(message, hint=install_hint("export"))
    weights: StateDict = {}
    for path in pickles:
        weights |= unwrapped(_choose_state_dict(name, _load(name, path)))
    if any(tensor.is_quantized for tensor in weights.values()):
        raise ModelError(f"{name} holds quantised weights", hint="use the float checkpoint")
    # safetensors refuses tensors that share their memory, as tied weights do.
    copies = {key: tensor.detach().contiguous().clone() for key, tensor in weights.items()}
    save_file(copies, target)


def _load(name: str, path: str) -> object:
    try:
        # timm's train.py saves its arguments. A Namespace only holds values, and runs nothing.
        with open(path, "rb") as file, torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        wanted = re.search(r"GLOBAL ([\w.]+)", str(error))
        what = f"more than weights ({wanted[1]})" if wanted else "what PyTorch cannot read safely"
        message = f"{name} holds {what}, and loading that could run code"
        raise ModelError(message, hint=_SAVE_AGAIN) from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        message = f"{name} is cut off or damaged: {reason_of(error)}"
        raise ModelError(message, hint="copy or download it again") from error


def _choose_state_dict(name: str, content: object) -> StateDict:
    """Take the most complete state dict under a usual key. Like timm, prefer a moving average."""
    found = {key: weights for key, weights in _state_dicts(content) if _layer_count(weights)}
    if not found:
        raise ModelError(f"{name} holds no weights of a network", hint=_SAVE_AGAIN)

    def merit(key: str) -> tuple[bool, bool, int, bool]:
        is_average = bool(EMA.search(key))
        is_usual = not key or is_average or bool(_USUAL_KEYS.search(key))
        return not _OTHER_NETWORKS.search(key), is_usual, _layer_count(found[key]), is_average

    chosen = max(found, key=merit)
    note_choice(name, chosen if len(found) > 1 else None)
    return found[chosen]


def _state_dicts(content: object, key: str = "", depth: int = 0) -> Iterator[tuple[str, StateDict]]:
    """Yield the tensors of each dictionary, and the dotted keys that lead to it."""
    if isinstance(content, Mapping) and depth <= _DEEPEST:
        named = {name: value for name, value in content.items() if isinstance(name, str)}
        yield key, {name: value for name, value in named.items() if torch.is_tensor(value)}
        for name, value in named.items():
            yield from _state_dicts(value, f"{key}.{name}" if key else name, depth + 1)


def _layer_count(weights: StateDict) -> int:
    """Count the layers' weights and statistics. Some moving averages leave out the latter."""
    return sum(name.endswith((".weight", ".running_mean")) for name in weights)
