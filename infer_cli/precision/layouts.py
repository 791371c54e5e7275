"""Where a model's quantisers go, which depends on the engine that is to run it.

onnxruntime computes a convolution in int8 only if a quantiser follows it at once. OpenVINO needs
one only before it, and does the activation, any scaling of the channels and the next layer's
quantiser in the same pass. Either layout is standard ONNX, and is right on both engines.
"""

from typing import NamedTuple

from infer_cli.support.cpus import VNNI_FLAGS, cpu_flags

# Without VNNI, x86 adds two products of a byte and a weight in 16 bits: 2 * 255 * 64 still fits.
_PORTABLE_WEIGHT = 64


class Layout(NamedTuple):
    """The device that a model is laid out for, `cpu` or `openvino`, and its weights' limit."""

    device: str
    largest_weight: int = _PORTABLE_WEIGHT

    @property
    def quantizes_outputs(self) -> bool:
        return self.device == "cpu"

    def for_this_processor(self) -> "Layout":
        """Use the weights' whole range if that is safe here. The model must then stay here."""
        return self._replace(largest_weight=127) if VNNI_FLAGS & set(cpu_flags().split()) else self


ONNXRUNTIME, OPENVINO = Layout("cpu"), Layout("openvino")
