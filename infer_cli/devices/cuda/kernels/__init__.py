"""Our own kernels, for the float16 operators that PyTorch runs at far below the memory's speed."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda import card
from infer_cli.devices.lowering import Window

_GROUP = 8  # The values that a thread reads at once.
_THREADS, _WARP = 256, 32
_GROUPS_PER_LANE = 3  # In a layer norm.
_RUN = 4  # The pixels that a thread makes in a depthwise convolution.
_WIDEST_WINDOW = 7  # The taps of a wider one would not fit in registers.
_MOST_VALUES = 1 << 32  # The kernels count groups in an int.


def can_read(x: Tensor) -> bool:
    """Whether the kernels can read this tensor, whose channels are its last axis."""
    fits = x.shape[-1] % _GROUP == 0 and 0 < x.numel() < _MOST_VALUES
    return card.holds(x) and x.dtype == torch.float16 and fits


def can_slide(geometry: Window) -> bool:
    """Whether they can slide this window: a small, undilated square with one stride both ways."""
    is_square = len({*geometry.kernel}) == len({*geometry.strides}) == 1
    is_small = max(geometry.kernel + geometry.strides) <= _WIDEST_WINDOW
    return is_square and is_small and geometry.dilations == [1, 1]


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """Normalise along the last axis. `scale` and `shift` have a float16 value for each place."""
    y, groups = x.new_empty(x.shape), x.shape[-1] // _GROUP
    rows = x.numel() // x.shape[-1]
    lanes = min(_WARP, 1 << math.ceil(math.log2(max(1, groups / _GROUPS_PER_LANE))))
    epsilon_bits = int(np.float32(epsilon).view(np.int32))
    _launch("layer_norm", rows * lanes, [x, scale, shift, y], rows, groups, lanes, epsilon_bits)
    return y


def max_pool(x: Tensor, geometry: Window) -> Tensor:
    """`x` is images x height x width x channels."""
    return _slide("max_pool", [x], geometry, run=1)


def depthwise(x: Tensor, weights: Tensor, bias: Tensor, geometry: Window) -> Tensor:
    """`x` is images x height x width x channels, and `weights` is height x width x channels."""
    return _slide("depthwise", [x, weights, bias], geometry, _RUN)


def _slide(kernel: str, inputs: list[Tensor], geometry: Window, run: int) -> Tensor:
    """Move a window over the first input. Each thread makes `run` pixels of a row."""
    (images, height, width, channels), (rows, columns) = inputs[0].shape, geometry.outputs
    y, groups = inputs[0].new_empty((images, rows, columns, channels)), channels // _GROUP
    count = images * rows * math.ceil(columns / run) * groups
    numbers = count, groups, height, width, rows, columns, *geometry.before
    settings = {"SIDE": geometry.kernel[0], "STRIDE": geometry.strides[0], "RUN": run}
    _launch(kernel, count, [*inputs, y], *numbers, **settings)
    return y


def _launch(
    kernel: str, threads: int, tensors: list[Tensor], *numbers: int, **settings: int
) -> None:
    """Queue a kernel on PyTorch's current stream, so that a CUDA graph captures it too."""
    tensors, device = [*map(_in_whole_groups, tensors)], tensors[0].device
    arguments = *(x.data_ptr() for x in tensors), *numbers
    grid = math.ceil(threads / _THREADS), 1
    card.make_current(device)
    module = _module(kernel, device, **settings)
    module.launch(card.current_stream(device), kernel, grid, _THREADS, *arguments)


def _in_whole_groups(x: Tensor) -> Tensor:
    """Copy a view, unless it is contiguous and starts where a group can be read."""
    if x.is_contiguous() and x.data_ptr() % (_GROUP * x.itemsize) == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


@cache
def _module(kernel: str, device: torch.device, **settings: int) -> card.Module:
    lines = [f"#define {name} {value}" for name, value in settings.items()]
    lines += [Path(__file__).with_name(f"{name}.cu").read_text() for name in ("halves", kernel)]
    return card.Module("\n".join(lines), device)
