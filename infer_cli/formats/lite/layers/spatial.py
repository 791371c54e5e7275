"""Layers that work on an image's neighbouring pixels or channels, without weights."""

from collections.abc import Sequence

from infer_cli.formats.lite.builder import CHANNELS_FIRST, LayerBuilder, Tensor
from infer_cli.formats.lite.layers import shapes
from infer_cli.formats.mindir.operators import pooling, windows
from infer_cli.formats.mindir.table import bounded
from infer_cli.formats.tape import ints


def pool(tape: LayerBuilder, x: Tensor, window: windows.Sliding, average: bool) -> Tensor:
    """Take each window's maximum, or its average without the padding."""
    kernel = windows.spatial("kernel size", window.kernel, 2)
    window = window._replace(kernel=kernel, strides=windows.spatial("stride", window.strides, 2))
    if not average and window.pads == (0, 0, 0, 0) and not window.ceil and x in tape.padded:
        inner, pads = tape.padded[x]
        # The zeros cannot win if no value is negative. Without a Pad, the layer stays in integers.
        if inner.grid and inner.grid.bounds[0] >= 0 and max(pads) < min(kernel):
            x, window = inner, window._replace(pads=pads)
    image = tape.arranged(x, CHANNELS_FIRST)
    if average and kernel == x.shape[1:3] and window.pads == (0, 0, 0, 0):
        value = tape.op("GlobalAveragePool", image)
    else:
        value = (pooling.average_pool_over if average else pooling.max_pool_over)(
            tape, image, window
        )
    return tape.result(value, CHANNELS_FIRST, x.batched)


def resize(tape: LayerBuilder, x: Tensor, size: Sequence[int], mode: str, positions: str) -> Tensor:
    """Resize to a height and a width. `mode` and `positions` are in the words of ONNX's Resize."""
    settings = {"mode": mode, "coordinate_transformation_mode": positions}
    if mode == "nearest":
        settings["nearest_mode"] = "floor" if positions == "asymmetric" else "round_prefer_ceil"
    sizes = ints(*(bounded("the size", side) for side in size))
    image = tape.arranged(x, CHANNELS_FIRST)
    leading = tape.op("Slice", tape.op("Shape", image), ints(0), ints(2))  # For any batch size.
    value = tape.op(
        "Resize", image, None, None, tape.op("Concat", leading, sizes, axis=0), **settings
    )
    value.shape = (*image.dims[:2], *size)
    return tape.result(value, CHANNELS_FIRST, x.batched)


def local_response_norm(
    tape: LayerBuilder, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    size = bounded("the window", 2 * radius + 1)
    image = tape.arranged(x, CHANNELS_FIRST)
    value = tape.op("LRN", image, size=size, bias=bias, alpha=alpha * size, beta=beta)
    return tape.result(value, CHANNELS_FIRST, x.batched)


def space_to_batch(tape: LayerBuilder, x: Tensor, block: Tensor, amounts: Tensor) -> Tensor:
    """Deal the pixels of each block out to images of their own, as for a dilated convolution.

    The copies of one image stay together. That is TensorFlow's order if there is a single image.
    """
    x = shapes.pad(tape, x, (0, 0, *amounts.integers, 0, 0), "constant")
    (count, height, width, channels), (down, across) = x.shape, block.integers
    x = shapes.reshape(tape, x, (count, height // down, down, width // across, across, channels))
    x = shapes.transpose(tape, x, (0, 2, 4, 1, 3, 5) if count == 1 else (2, 4, 0, 1, 3, 5))
    return shapes.reshape(tape, x, (-1, height // down, width // across, channels))


def batch_to_space(tape: LayerBuilder, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    """Undo `space_to_batch`."""
    (count, height, width, channels), (down, across) = x.shape, block.integers
    if count == down * across:
        x = shapes.reshape(tape, x, (1, down, across, height, width, channels))
        x = shapes.transpose(tape, x, (0, 3, 1, 4, 2, 5))
    else:
        x = shapes.reshape(tape, x, (down, across, -1, height, width, channels))
        x = shapes.transpose(tape, x, (2, 3, 0, 4, 1, 5))
    x = shapes.reshape(tape, x, (-1, height * down, width * across, channels))
    top, bottom, left, right = crops.integers
    return shapes.take(
        tape, x, (..., slice(top, -bottom or None), slice(left, -right or None), slice(None))
    )
