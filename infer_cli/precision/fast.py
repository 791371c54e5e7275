"""Quantising in seconds, for `classify --fast`. `optimize` searches for longer."""

from collections.abc import Sequence

import onnx

from infer_cli.errors import ModelError
from infer_cli.precision import guard
from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.layouts import Layout
from infer_cli.precision.network import Batch, network_of
from infer_cli.precision.quantizer import USUAL_EQUALISATION, Quantizer
from infer_cli.precision.selection import without_noisy_layers, worthwhile_layers
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_WIDEST_BLOCK = 288  # Wider blocks take several times as long, and gain little.


def quantize(spec: Spec, samples: Sequence[Array], device: str, threads: int) -> onnx.ModelProto:
    """Return the model in int8 without a guard, laid out for `device`: `cpu` or `openvino`.

    It has the same input, and the same output for the classes. `samples` are for calibrating.
    The model is for this processor alone: on an older one, its sums may saturate.
    """
    network, size = network_of(spec), spec.input.batch or 1
    if not (layers := layers_of(network)):
        raise ModelError(f"{spec.graph.name} has no layer that can be quantised")
    groups = (samples[start : start + size] for start in range(0, len(samples), size))
    batches = (Batch(spec.preprocessor.stack(group, size), len(group)) for group in groups)
    calibration = Calibration(network, layers, batches, threads, _WIDEST_BLOCK)
    layout = Layout(device.partition(":")[0]).for_this_processor()
    quantizer = Quantizer(calibration, USUAL_EQUALISATION, lambda: None, layout)
    chosen = without_noisy_layers(calibration, quantizer, worthwhile_layers(calibration, layout))
    return guard.plain(quantizer.network(chosen))
