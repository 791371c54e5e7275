"""Tracing a network to ONNX, and checking the result against the network itself."""

import os
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from infer_cli.errors import ModelError
from infer_cli.formats.tape import OPSET
from infer_cli.models.exporting.networks import Network
from infer_cli.models.exporting.worker import is_out_of_memory, reason_of
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

TOLERANCE = 1e-3  # Of the largest logit.

_INPUT, _OUTPUT = "pixel_values", "logits"
_FATAL_ONLY = 4


class _WrongExport(Exception):
    """The graph does not give the network's answers."""


def save_checked(name: str, network: Network, target: Path, metadata: Mapping[str, str]) -> None:
    """Save a graph that takes any batch size or, failing that, one image at a time.

    Weights over 2 GB go into files beside `target`, whose folder has to be the graph's alone.
    """
    module = network.module.float().eval().requires_grad_(False)
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operator for that fused attention.
    traced, checked = torch.split(_images(network.image_shape, 5), [2, 3])
    logits = module(checked)
    if not torch.is_tensor(logits) or logits.ndim != 2:
        raise ModelError(f"{name} does not give one score for each class")
    if not logits.isfinite().all():
        raise ModelError(f"{name} gives NaN or infinity in PyTorch itself: its weights are damaged")
    # Neither library takes a path that is not UTF-8, as that of the cache may be.
    with chdir(target.parent):
        for is_dynamic in (True, False):
            try:
                _trace(module, traced if is_dynamic else traced[:1], target.name, is_dynamic)
                _describe(target.name, logits.shape[1], is_dynamic, metadata)
                batches = [slice(0, 1), slice(0, 3) if is_dynamic else slice(1, 2)]
                _check(target.name, [(checked[b].numpy(), logits[b].numpy()) for b in batches])
                break
            except Exception as error:  # The exporter and onnxruntime raise many types.
                if is_out_of_memory(error) or isinstance(error, OSError):
                    raise
                if not is_dynamic:
                    hint = "export it to ONNX yourself, with the exporter that its authors advise"
                    message = f"cannot export {name}: {reason_of(error)}"
                    raise ModelError(message, hint=hint) from error
                for file in filter(os.path.isfile, os.listdir()):
                    os.remove(file)
    if not is_dynamic:
        note(f"{name} can be exported only for one image at a time")


def _images(shape: tuple[int, ...], count: int) -> torch.Tensor:
    """Make inputs that vary at large scales too. Plain noise would pool to the same features."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.randn(count, shape[0], 5, 5, generator=generator)
    smooth = torch.nn.functional.interpolate(coarse, shape[1:], mode="bilinear")
    images: torch.Tensor = smooth + 0.3 * torch.randn(count, *shape, generator=generator)
    return images


def _trace(module: torch.nn.Module, images: torch.Tensor, file: str, is_dynamic: bool) -> None:
    torch.onnx.export(
        module,
        (images,),
        file,
        input_names=[_INPUT],
        output_names=[_OUTPUT],
        dynamic_axes={_INPUT: {0: "batch"}, _OUTPUT: {0: "batch"}} if is_dynamic else None,
        opset_version=OPSET,
        dynamo=False,
    )


def _describe(file: str, classes: int, is_dynamic: bool, metadata: Mapping[str, str]) -> None:
    """Add the metadata, and the number of classes, which tracing may leave unknown."""
    model = onnx.load(file, load_external_data=False)
    shape: list[int | str] = ["batch" if is_dynamic else 1, classes]
    output = onnx.helper.make_tensor_value_info(_OUTPUT, onnx.TensorProto.FLOAT, shape)
    model.graph.output[0].CopyFrom(output)
    onnx.helper.set_model_props(model, dict(metadata))
    Path(file).write_bytes(model.SerializeToString())


def _check(file: str, cases: list[tuple[Array, Array]]) -> None:
    """Run the graph on each batch of images, and compare with the logits that PyTorch gave."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    for images, expected in cases:
        (logits,) = session.run(None, {_INPUT: images})
        if logits.shape != expected.shape:
            raise _WrongExport(f"the graph's output is {logits.shape}, not {expected.shape}")
        difference, largest = np.abs(logits - expected).max(), np.abs(expected).max()
        if not difference <= TOLERANCE * largest:
            amounts = f"by {difference:.3g}, where the largest is {largest:.3g}"
            raise _WrongExport(f"the graph's logits differ from PyTorch's {amounts}")
