"""From files to their best classes on the card: which way each file goes, and in what batches."""

import gc
import itertools
import math
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda.program import Program, typed_errors
from infer_cli.errors import DeviceError, ImageError
from infer_cli.runners.cuda.lane import Lane, Tools
from infer_cli.runners.cuda.replay import Replay, input_type
from infer_cli.runners.cuda.resizing import Jpeg, Resizing
from infer_cli.runners.threads import Lap, Outcome, Ranker
from infer_cli.sources import jpeg_reader, reading
from infer_cli.sources.finder import STDIN, Source
from infer_cli.sources.jpeg_header import Header, read_header
from infer_cli.spec import ranking
from infer_cli.spec.recipes import is_uniform
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_USUAL_BATCH, _USUAL_VALUES = 256, 3 * 224 * 224
_WORKERS = 8
_PIXEL_BYTES_PER_IMAGE = 2 << 20  # On average. Larger pictures are decoded in several goes.
_WORTH_FETCHING = 8

File = tuple[bytes | memoryview | ImageError | None, Header | None]
"""Without contents, it is a very large one that the CPU's decoder will read as it goes."""
_NO_ROOM: File = (ImageError("for the next go"), None)


def ranker_for(
    program: Program, spec: Spec, batch_size: int | None, checked: bool
) -> Ranker | None:
    """None for a recipe that gives each picture a size of its own."""
    if not spec.input.fixed_size and not is_uniform(spec.recipe):
        return None
    fitting = 2 ** int(
        math.log2(max(1, _USUAL_BATCH * _USUAL_VALUES / math.prod(spec.sample_shape)))
    )
    with typed_errors():
        return Pipeline(program, spec, batch_size or min(_USUAL_BATCH, fitting), checked)


class Pipeline(Ranker):
    reads_files = True

    def __init__(self, program: Program, spec: Spec, size: int, checked: bool) -> None:
        self._program, self._spec = program, spec
        self._step = spec.input.batch or 1
        self._lock = threading.Lock()
        self._replay: Replay | None = None
        self._lanes: queue.LifoQueue[Lane] = queue.LifoQueue()
        self._fetchers: queue.LifoQueue[jpeg_reader.Fetcher] = queue.LifoQueue()
        self._cpus = ThreadPoolExecutor(program.config.threads, "infer-cli-decode")
        self._plan = Resizing.of(spec)
        self._tools: Tools | None = None
        self._release()  # What an earlier model left in PyTorch's hands is lost to nvJPEG.
        self._size = -(-size // self._step) * self._step
        if self._size > self._step and not checked and not self._with_room(self._stacking_agrees):
            note("the model does not give the same answers in a batch, so it runs without")
            self._size, self._replay = self._step, None
        self.batch_size, self.workers = self._with_room(lambda replay: replay.size), _WORKERS

    def rank(
        self,
        batch: Sequence[Source],
        contents: Sequence[bytes | None],
        top_k: int,
        lap: Lap | None = None,
    ) -> list[Outcome]:
        read: dict[int, File] = {}  # Kept for a second try, since a pipe cannot be read again.
        outcomes: list[Outcome] = []

        def more(replay: Replay) -> list[Outcome]:
            numbers = range(len(outcomes), min(len(batch), len(outcomes) + replay.size))
            with self._fetching([batch[n] for n in numbers if contents[n] is None]) as fetched:
                files, room = list[File](), jpeg_reader.ROOM
                for n in numbers:
                    file: File | None = next(fetched, _NO_ROOM) if contents[n] is None else None
                    if file is _NO_ROOM or room < 0:
                        break
                    if file is None:
                        file = read[n] = read.get(n) or self._read(batch[n], contents[n])
                        room -= len(file[0]) if isinstance(file[0], bytes) else 0
                    files.append(file)
                if lap:
                    lap("read")
                sources = batch[numbers.start : numbers.start + len(files)]
                done = self._rank(replay, sources, files, top_k, lap)
            for n in [n for n in read if n < numbers.start + len(done)]:
                del read[n]
            return done

        while len(outcomes) < len(batch):
            outcomes += self._with_room(more)
        return outcomes

    @contextmanager
    def _fetching(self, sources: list[Source]) -> Iterator[Iterator[File | None]]:
        if len(sources) < _WORTH_FETCHING or not self._tools:
            yield itertools.repeat(None)
            return
        try:
            helper = self._fetchers.get_nowait()
        except queue.Empty:
            weakref.finalize(self, (helper := jpeg_reader.Fetcher()).close).atexit = False
            weakref.finalize(self, self._tools.pin(helper.memory)).atexit = False
        try:
            yield iter(
                helper.fetch(["" if s.error or s.path == STDIN else s.path for s in sources])
            )
        finally:
            self._fetchers.put(helper)

    def _read(self, source: Source, data: bytes | None) -> File:
        stamp = data is None and reading.stamp_of(source.path)
        if stamp and stamp[0] > jpeg_reader.ROOM:
            return None, None
        try:
            data = reading.whole(source, data, self._spec.recipe.decode.max_bytes)
        except ImageError as error:
            return error, None
        return data, read_header(data)

    def _with_room(self, work: Callable[[Replay], Any]) -> Any:
        """Do it, with half the batch each time that memory runs out."""
        while True:
            size = self._size
            try:
                with typed_errors():
                    return work(self._captured())
            except DeviceError as error:
                if error.kind != "out_of_memory":
                    raise
            with self._lock:
                if self._size == size:  # Another worker may have halved it already.
                    if size == self._step:
                        hint = "stop other programs on the card, or use --device cpu"
                        raise DeviceError(
                            f"the GPU is out of memory, even for batches of {size}",
                            "out_of_memory",
                            hint=hint,
                        )
                    self._size, self._replay = max(1, size // 2 // self._step) * self._step, None
                    note(f"the GPU is out of memory, so batches go from {size} to {self._size}")
            gc.collect()
            self._release()

    def _release(self) -> None:
        with self._program.launching():
            torch.cuda.empty_cache()

    def _captured(self) -> Replay:
        with self._lock:
            if self._plan and not self._tools:
                dtype = input_type(self._program, self._spec)
                self._tools = Tools(self._plan, dtype, self._program.device)
            if not self._replay:
                (replay := Replay(self._program, self._spec, self._size)).capture()
                self._replay = replay
            return self._replay

    def _stacking_agrees(self, replay: Replay) -> bool:
        """Whether noise gets the same answers in a full batch as in the model's own."""

        def agrees() -> bool:
            samples = self._spec.noise(2 * self._step)
            with self._lane() as lane, self._program.launching():
                batch = replay.blank()
                self._put(batch, dict(zip(range(-len(samples), 0), samples)))
                together = replay.run(batch)[-self._step :].double()
                alone = Replay(self._program, self._spec, self._step)
                expected = alone.evaluate(batch[-self._step :]).double()
                lane.wait()
                if self._spec.output.meaning == "indices":  # Noise has no clear class.
                    return together.shape == expected.shape
                limit = 0.02 * float(expected.nan_to_num(0, 0, 0).abs().max())
                return torch.allclose(together, expected, 0, limit, equal_nan=True)

        if replay.size == self._step:  # Memory has run out, and there is nothing to compare.
            return True
        origin, precision = self._spec.graph, self._program.config.precision
        if origin.secret:
            return agrees()
        key = cache.key(origin.digest, precision, torch.__version__, str(self._spec.sample_shape))
        return bool(cache.memo(key, agrees))

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        try:
            lane = self._lanes.get_nowait()
        except queue.Empty:
            lane = Lane(self._program.device, self._tools)
        try:
            with lane.current(), torch.inference_mode():
                yield lane
        finally:
            with suppress(RuntimeError):  # The error that matters is already on its way.
                lane.wait()
            self._lanes.put(lane)

    def _rank(
        self,
        replay: Replay,
        sources: Sequence[Source],
        files: Sequence[File],
        top_k: int,
        lap: Lap | None,
    ) -> list[Outcome]:
        with self._lane() as lane:

            def done(stage: str) -> None:
                if lap:
                    lane.wait()
                    lap(stage)

            batch, errors = self._filled(lane, replay, sources, files, done)
            rows = replay.run(batch)[: len(sources)]
            done("model")
            best = _best(rows, self._spec, top_k).cpu().numpy()
        rankings = ranking.from_best(self._spec, best)
        return [errors.get(slot) or top for slot, top in enumerate(rankings)]

    def _filled(
        self,
        lane: Lane,
        replay: Replay,
        sources: Sequence[Source],
        files: Sequence[File],
        done: Lap,
    ) -> tuple[Tensor, dict[int, ImageError]]:
        errors: dict[int, ImageError] = {}
        on_cpu: dict[int, Future[Array | ImageError]] = {}

        def leave_to_cpu(slot: int) -> None:
            if isinstance(data := files[slot][0], ImageError):
                errors[slot] = data
            else:
                data = bytes(data) if isinstance(data, memoryview) else data
                on_cpu[slot] = self._cpus.submit(reading.tensor, self._spec, sources[slot], data)

        plan, most_bytes = self._plan, min(self._spec.recipe.decode.max_bytes, jpeg_reader.ROOM)
        groups: list[list[Jpeg]] = [[]]
        room = whole_room = _PIXEL_BYTES_PER_IMAGE * replay.size
        for slot, (data, header) in enumerate(files):
            geometry = plan and header and plan.geometry(header)
            if not (geometry and header and isinstance(data, bytes | memoryview)) or (
                len(data) > most_bytes or geometry[0] > whole_room * 4
            ):
                leave_to_cpu(slot)
                continue
            if (room := room - geometry[0]) < 0:
                groups.append([])
                room = whole_room - geometry[0]
            groups[-1].append(Jpeg(slot, data, header, geometry))
        done("plan")
        batch = replay.blank()
        for group in filter(None, groups):
            for slot in lane.fill(batch, group, done):
                leave_to_cpu(slot)
        if on_cpu:
            outcomes = {slot: future.result() for slot, future in on_cpu.items()}
            errors |= {slot: x for slot, x in outcomes.items() if isinstance(x, ImageError)}
            self._put(batch, {slot: x for slot, x in outcomes.items() if isinstance(x, np.ndarray)})
            done("decode on the CPU")
        return batch, errors

    def _put(self, batch: Tensor, samples: dict[int, Array]) -> None:
        if samples:
            stack = (
                torch.from_numpy(np.stack(list(samples.values()))).to(batch.device).to(batch.dtype)
            )
            batch[list(samples)] = (
                stack if self._spec.input.channels_last else stack.permute(0, 2, 3, 1)
            )

    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        replay = self._captured()
        with self._lane():
            batch = replay.blank()
            self._put(batch, {n: samples[n % len(samples)] for n in range(replay.size)})

        def call() -> None:
            with self._lane():
                replay.run(batch)

        return call

    def close(self) -> None:
        self._cpus.shutdown(wait=False, cancel_futures=True)
        self._replay, self._lanes = None, queue.LifoQueue()


def _best(rows: Tensor, spec: Spec, top_k: int) -> Tensor:
    """All that goes back to the host, as `ranking.from_best` takes it."""
    values = rows.double()
    if spec.output.meaning == "indices":
        return values[:, :top_k]
    if top_k == 1:
        scores, best = values.max(1, keepdim=True)
    else:
        scores, best = (x[:, :top_k] for x in values.sort(dim=1, descending=True, stable=True))
    return torch.cat([best.double(), scores, values.amax(1, True), values.logsumexp(1, True)], 1)
