"""Estimating which layers save enough time in int8 to be worth its noise, without any trial."""

from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import Layer
from infer_cli.precision.layouts import Layout
from infer_cli.precision.quantizer import Quantizer

_COST_OF_A_WEIGHT = 8  # Fetching it from memory takes as long as this many multiplications.
_NEGLIGIBLE_WORK = 0.03
_MOST_NOISE_FOR_WORK = 5e-4  # Found by trial, on MobileNetV3 and EfficientNet.


def work_shares(calibration: Calibration) -> dict[Layer, float]:
    """Estimate each layer's share of the time that the layers take in float."""
    work = {
        layer: max(_multiplications(calibration, layer), _COST_OF_A_WEIGHT * layer.weights.size)
        for layer in calibration.moments
    }
    total = sum(work.values())
    return {layer: amount / total for layer, amount in work.items()}


def worthwhile_layers(calibration: Calibration, layout: Layout) -> list[Layer]:
    """Return all layers but the small ones that have only one row of inputs for an image.

    Those are the last layer and the gates of squeeze-and-excitation, whose noise no averaging over
    the image lessens. In onnxruntime the gates are quantised all the same, as their neighbours are.
    """
    shares = work_shares(calibration)
    layers = list(shares)
    negligible = {
        layer
        for layer in (layers[-1:] if layout.quantizes_outputs else layers)
        if shares[layer] < _NEGLIGIBLE_WORK
        and (layer is layers[-1] or _multiplications(calibration, layer) <= layer.weights.size)
    }
    return [layer for layer in layers if layer not in negligible] or layers


def without_noisy_layers(
    calibration: Calibration, quantizer: Quantizer, layers: list[Layer], leniency: float = 1
) -> list[Layer]:
    """Leave out the few layers that cause most of the noise in a network of depthwise convolutions.

    They are those with few inputs to average it over, and those whose input is mostly far smaller
    than its range. Other networks bear such noise well, and keep all their layers. A greater
    `leniency` leaves out fewer.
    """
    if not any(layer.is_depthwise for layer in layers):
        return layers
    shares = work_shares(calibration)

    def is_quiet(layer: Layer) -> bool:
        inputs = layer.groups if layer.is_depthwise else layer.matrix.shape[2]
        return (
            quantizer.input_noise(layer) / inputs < leniency * _MOST_NOISE_FOR_WORK * shares[layer]
        )

    return list(filter(is_quiet, layers)) or [max(layers, key=shares.__getitem__)]


def _multiplications(calibration: Calibration, layer: Layer) -> float:
    return calibration.moments[layer].multiplications_per_batch / calibration.batch_size
