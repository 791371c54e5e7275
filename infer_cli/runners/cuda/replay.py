"""The model on batches of one size, captured once as a CUDA graph."""

from typing import Any

import torch
from torch import Tensor

from infer_cli.devices.cuda import warming
from infer_cli.devices.cuda.program import Memo, Program
from infer_cli.spec.spec import Spec


class Replay:
    """Batches are `size` x height x width x channels, whatever layout the model has."""

    def __init__(self, program: Program, spec: Spec, size: int) -> None:
        self.size, self._program, self._spec = size, program, spec
        shape = spec.preprocessor.sample_shape
        shape = shape if spec.input.channels_last else (*shape[1:], shape[0])
        dtype = input_type(program, spec)
        self._input = torch.zeros((size, *shape), dtype=dtype, device=program.device)
        self._memo: Memo = {}
        self._graph: Any = None

    def blank(self) -> Tensor:
        """Allocate a batch of zeros, for a worker to fill."""
        return torch.zeros_like(self._input)

    def evaluate(self, batch: Tensor, timed: bool = False) -> Tensor:
        """Run node by node, and return a row of outputs an image. Call it inside `launching`."""
        image, spec = self._spec.input, self._spec
        own_batch = image.batch or 1
        samples = batch if image.channels_last else batch.permute(0, 3, 1, 2)
        own_shape = image.batch_shape(own_batch, spec.preprocessor.sample_shape)
        stack = samples.reshape(len(batch) // own_batch, *own_shape)
        outputs = self._program.evaluate({image.tensor.name: stack}, self._memo, timed)
        output = outputs[spec.output.position]
        return output.expand(len(stack), *output.shape[1:]).reshape(len(batch), -1)

    def capture(self) -> None:
        with self._program.launching():
            self._output = self.evaluate(self._input)  # Uploads the weights, and picks the kernels.
            warming.wait()
            if not self._input.is_cuda:
                return
            cuda: Any = torch.cuda
            self._stream, graph = cuda.Stream(), cuda.CUDAGraph()
            with cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self.evaluate(self._input)
            self._graph = graph

    def run(self, batch: Tensor) -> Tensor:
        """Queue the model after the current stream's work, and make that stream wait for it."""
        with self._program.launching():
            if self._graph is None or self._program.config.profile:
                return self.evaluate(batch, self._program.config.profile)
            lane, rows = torch.cuda.current_stream(), torch.empty_like(self._output)
            self._stream.wait_stream(lane)
            with torch.cuda.stream(self._stream):
                self._input.copy_(batch)
                self._graph.replay()
                rows.copy_(self._output)
            lane.wait_stream(self._stream)
            return rows


def input_type(program: Program, spec: Spec) -> torch.dtype:
    """Return the dtype of a batch on the card, where float32 may be computed as float16."""
    dtype: torch.dtype = getattr(torch, spec.input.tensor.dtype.name)
    return program.narrow if dtype == torch.float32 else dtype
