"""Laying a group of JPEGs out in the card's memory, and queueing the kernels that decode them.

This sees only addresses, and needs no PyTorch. So the fuzzer can run it under a sanitizer.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.cuda.jpeg.geometry import FILTERS, Layout, ResizePlan
from infer_cli.support.arrays import Array

_FILES = ("picture", "tables", "chunks", "huffman", "pixels", "resize")
_C_TYPE_OF_SIZE = {1: "char", 2: "short", 4: "int", 8: "long long"}
_PART_BYTES, _PARTS = 256, 128
_ROUNDS = 4  # A picture whose chunks take more to fall into step is left to the CPU.
_CODING_BYTES, _CHUNK_BYTES = 10 << 10, 71 << 10
_ENDED = 1  # The status of an intact picture.
_THREADS, _LEAST_BLOCKS, _BYTES_PER_BLOCK = 256, 8, 256 << 10  # For the kernels that make pixels.
_ALIGNMENT = 16


class Queue(NamedTuple):
    """Work for the card, done in order. Integers stand for addresses."""

    allocate: Callable[[Sequence[int]], list[int]]  # A buffer of each size, until the next call.
    zero: Callable[[int, int], object]  # An address and a size.
    upload: Callable[[int, int, int], object]  # The target, the source and a size.
    download: Callable[[int, int, int], object]  # The same, once all the work is done.
    launch: Callable[..., object]  # A kernel's name, its grid, its threads and its arguments.


class Jpeg(NamedTuple):
    """A file in the host's memory, and the slot of the batch that it goes to."""

    address: int
    length: int
    colors: int  # The address of its `color_table` on the card, or 0.
    slot: int
    layout: Layout


def source_code(plan: ResizePlan, value_bytes: int) -> str:
    """Return all the kernels, for a model whose input has `value_bytes` to a value."""
    settings = {
        "PART_BYTES": _PART_BYTES,
        "PARTS": _PARTS,
        "ROUNDS": _ROUNDS,
        "CODING_BYTES": _CODING_BYTES,
        "CHUNK_BYTES": _CHUNK_BYTES,
        "FILTER": list(FILTERS).index(plan.filter),
        "VALUE": f"unsigned {_C_TYPE_OF_SIZE[value_bytes]}",
    }
    lines = [f"#define {name} {value}" for name, value in settings.items()]
    for name in _FILES:
        lines += [f'#line 1 "{name}.cu"', Path(__file__).with_name(f"{name}.cu").read_text()]
    return "\n".join(lines)


def memory_needed(length: int, layout: Layout) -> int:
    """Return how many bytes of the card's memory it takes to decode a file of this length."""
    return (
        length + _CODING_BYTES + _CHUNK_BYTES * -(-length // (_PARTS * _PART_BYTES)) + layout.size
    )


def decode(
    queue: Queue,
    plan: ResizePlan,
    jpegs: Sequence[Jpeg],
    values: int,
    batch: int,
    on_stage: OnStage,
) -> list[int]:
    """Put the pictures in their slots of `batch`, and return the slots of those not intact.

    `values` is the address of the plan's values, in the type of the batch.
    """
    pictures, owners, statuses, chunks = _lay_out(queue, jpegs)
    queue.launch("read_tables", (len(jpegs), 1), _THREADS, pictures)
    queue.launch("unstuff", (chunks, 1), _PARTS, pictures, owners)
    for number in range(_ROUNDS):
        queue.launch("synchronize", (chunks, 1), _PARTS, pictures, owners, number)
    queue.launch("store", (chunks, 1), _PARTS, pictures, owners, statuses)
    on_stage("check")
    largest = max(jpeg.layout.size for jpeg in jpegs)
    grid = max(_LEAST_BLOCKS, largest // _BYTES_PER_BLOCK), len(jpegs)
    queue.launch("transform", grid, _THREADS, pictures, statuses)
    queue.launch("to_rgb", grid, _THREADS, pictures, statuses)
    on_stage("decode")
    queue.launch("resize_across", grid, _THREADS, pictures, statuses, plan.width)
    output = values, batch, plan.width, plan.height, int(plan.swapped)
    queue.launch("resize_down", grid, _THREADS, pictures, statuses, *output)
    found = np.empty(len(jpegs), np.int32)
    queue.download(found.ctypes.data, statuses, found.nbytes)
    on_stage("resize")
    return [jpegs[number].slot for number in np.flatnonzero(found != _ENDED).tolist()]


def _lay_out(queue: Queue, jpegs: Sequence[Jpeg]) -> tuple[int, int, int, int]:
    """Upload the files, and the array of `Picture` structs that says where everything is.

    Return the addresses of that array, of each chunk's owner and of the statuses, and the number of
    chunks.
    """
    *columns, layouts = zip(*jpegs)
    sources, lengths, colors, slots = np.array(columns, np.int64)
    count, packed = len(jpegs), b"".join([layout.packed for layout in layouts])
    rows = np.frombuffer(packed, np.int64).reshape(count, -1)
    chunks = -(-lengths // (_PARTS * _PART_BYTES))
    owners = np.arange(count, dtype=np.int32).repeat(chunks)
    # A row for each kind of buffer, and a column for each picture.
    sizes = np.vstack([lengths, [_CODING_BYTES] * count, chunks * _CHUNK_BYTES, rows[:, :4].T])
    padded = np.vstack([lengths, -(-sizes[1:] // _ALIGNMENT) * _ALIGNMENT])
    starts = padded.cumsum(1) - padded
    totals = (starts + sizes)[:, -1].tolist()
    table = np.column_stack(
        [*starts, colors, lengths, chunks.cumsum() - chunks, slots, rows[:, 4:]]
    )

    *bases, on_card, owners_on_card, statuses = queue.allocate(
        [*totals, table.nbytes, owners.nbytes, 4 * count]
    )
    table[:, : len(bases)] += bases
    queue.upload(on_card, table.ctypes.data, table.nbytes)
    queue.upload(owners_on_card, owners.ctypes.data, owners.nbytes)
    _upload_files(queue, table[:, 0], sources, lengths)
    queue.zero(bases[3], totals[3])  # The coefficients.
    queue.zero(statuses, 4 * count)
    return on_card, owners_on_card, statuses, len(owners)


def _upload_files(queue: Queue, targets: Array, sources: Array, lengths: Array) -> None:
    """Files that lie end to end, as in a reader's buffer, go in one copy."""
    shifts = sources - targets
    firsts = np.flatnonzero(np.diff(shifts, prepend=shifts[0] - 1))
    for first, length in zip(firsts, np.add.reduceat(lengths, firsts)):
        queue.upload(int(targets[first]), int(sources[first]), int(length))
