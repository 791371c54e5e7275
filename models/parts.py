"""The networks that can be made of one checkpoint."""

from typing import Literal

from infer_cli.errors import ModelError

Part = Literal["classifier", "backbone", "text"]
"""`backbone` gives the image's features, and is only for a checkpoint that has no classifier.
`text` is the text tower of an image-text model.
"""

IMAGE_TEXT_TYPES = ("clip", "siglip")  # The values of `model_type` whose text tower is built in.
LOGIT_SCALE, TEXT_LENGTH = "infer_cli.logit-scale", "infer_cli.text-length"
LOGIT_BIAS = "infer_cli.logit-bias"
"""Keys in a text tower's metadata. A logit is `exp(scale) * cosine + bias`."""


class NoHead(ModelError):
    """A checkpoint has no classification layer, though it may serve as a backbone."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        advice = "use a checkpoint that is fine-tuned for classification; or teach this one your"
        advice += " classes, or give --classes if it is SigLIP or CLIP"
        super().__init__(message, hint=hint or advice)


class NoTextTower(ModelError):
    """A model is not one of images and text."""
