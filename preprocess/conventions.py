"""Recipes that are put together from four choices: size, fit, channel order and value range.

Guessing a recipe and searching for one both vary these separately.
"""

import re
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.preprocess.builtin import CAFFE_MEAN, PILLOW_DECODE, imagenet_normalize
from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.geometry import CenterCrop, PadTo, Resize
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.preprocess.values import ConvertColor, Normalize, Rescale

FITS = ("crop", "square", "stretch", "pad-black", "pad-white", "line")
ORDERS = ("rgb", "bgr")
RANGES = ("imagenet", "0..1", "-1..1", "0..255", "minus-mean")

_FILTER = "pillow-bilinear"


class Convention(NamedTuple):
    """`--recipe` takes one in the form that `str` gives, such as `stretch,bgr,0..255,48x192`."""

    fit: str
    order: str
    range: str
    size: Size | None = None  # None is the size that the model takes.

    def __str__(self) -> str:
        size = [f"{self.size[0]}x{self.size[1]}"] if self.size else []
        return ",".join([self.fit, self.order, self.range, *size])

    @classmethod
    def parse(cls, text: str) -> "Convention":
        form = r"([^,]*),([^,]*),([^,]*)(?:,([1-9]\d{0,3})x([1-9]\d{0,3}))?"
        match = re.fullmatch(form, text.replace(" ", "").lower())
        if not match or match[1] not in FITS or match[2] not in ORDERS or match[3] not in RANGES:
            choices = ",".join("|".join(words) for words in (FITS, ORDERS, RANGES))
            raise Error(f"there is no recipe {text!r}", hint=f"write {choices}[,HEIGHTxWIDTH]")
        size = (int(match[4]), int(match[5])) if match[4] else None
        return cls(match[1], match[2], match[3], size)

    def recipe(self, model_size: Size, channels: int) -> Recipe:
        size, gray = self.size or model_size, channels == 1
        steps = _geometry(self.fit, size)
        if gray or self.order == "bgr":
            steps.append(ConvertColor("gray" if gray else "bgr"))
        steps += self._values(gray)
        if self.fit == "line":  # Text models pad with what is zero after normalising.
            steps.append(PadTo(size))
        return Recipe(PILLOW_DECODE, tuple(steps), f"built-in {self}")

    def _values(self, gray: bool) -> list[Transform]:
        match self.range:
            case "imagenet":
                return [imagenet_normalize(gray)]
            case "0..1":
                return [Rescale(1 / 255)]
            case "-1..1":
                return [Normalize([127.5], [127.5])]
            case "minus-mean":
                mean = CAFFE_MEAN if self.order == "bgr" else CAFFE_MEAN[::-1]
                return [Normalize(mean[1:2], [1]) if gray else Normalize(mean, [1, 1, 1])]
        return []


def _geometry(fit: str, size: Size) -> list[Transform]:
    match fit:
        case "crop" | "square":
            cover = (size[0] * 256 // 224, size[1] * 256 // 224) if fit == "crop" else size
            return [Resize(cover, _FILTER, "torchvision", "cover"), CenterCrop(size, "torchvision")]
        case "pad-black" | "pad-white":
            fill = [255 if fit == "pad-white" else 0]
            return [Resize(size, _FILTER, "timm", "contain"), CenterCrop(size, fill=fill)]
        case "line":
            return [Resize(size, _FILTER, "paddleocr", "height")]
    return [Resize(size, _FILTER)]
