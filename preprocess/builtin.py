"""The built-in recipes, scaled to a model's input size. Their output is channels last."""

from collections.abc import Callable, Iterable
from functools import partial

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.geometry import CenterCrop, PadTo, Resize
from infer_cli.preprocess.recipe import Recipe, Transform
from infer_cli.preprocess.values import ConvertColor, Normalize, Rescale

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CAFFE_MEAN = (103.939, 116.779, 123.68)  # ImageNet's, from 0 to 255 and in BGR order.
PILLOW_DECODE = Decode(cmyk="round")

_MAX_MNIST_SIDE = 32


def normalize(mean: Iterable[float], std: Iterable[float], full: float = 255) -> Normalize:
    """Make a `Normalize` from statistics on a scale of 0 to 1, for pixels from 0 to `full`."""
    return Normalize([round(m * full, 9) for m in mean], [round(s * full, 9) for s in std])


def _to_gray(gray: bool) -> list[Transform]:
    return [ConvertColor("gray")] if gray else []


def imagenet_normalize(gray: bool = False) -> Normalize:
    return normalize([0.449], [0.226]) if gray else normalize(IMAGENET_MEAN, IMAGENET_STD)


def _resize_and_crop(filter: str, rounding: str, size: Size, gray: bool) -> list[Transform]:
    if gray and max(size) <= _MAX_MNIST_SIDE:  # Both frameworks' MNIST examples.
        return [*_to_gray(gray), Resize(size, filter), normalize([0.1307], [0.3081])]
    height, width = (side * 256 // 224 for side in size)
    target, fit = (height, "auto") if height == width else ((height, width), "cover")
    resize = Resize(target, filter, rounding, fit)
    values = [*_to_gray(gray), imagenet_normalize(gray)]
    if rounding == "torchvision":
        return [resize, CenterCrop(size, "torchvision"), *values]
    return [resize, *values, CenterCrop(size)]


def _ultralytics(size: Size, gray: bool) -> list[Transform]:
    resize = Resize(size[0] if size[0] == size[1] else size, "pillow-bilinear", "torchvision")
    return [resize, CenterCrop(size, "torchvision"), *_to_gray(gray), Rescale(1 / 255)]


def _keras(mode: str, size: Size, gray: bool) -> list[Transform]:
    caffe: list[Transform] = [ConvertColor("bgr"), Normalize(CAFFE_MEAN, [1, 1, 1])]
    values: dict[str, list[Transform]] = {
        "caffe": [Normalize([103.939], [1])] if gray else caffe,
        "tf": [Normalize([127.5], [127.5])],
        "torch": [imagenet_normalize(gray)],
        "none": [],
    }
    # keras.utils.load_img stretches the picture, by default with the nearest filter.
    return [Resize(size, "pillow-nearest"), *_to_gray(gray), *values[mode]]


def _caffe(size: Size, gray: bool) -> list[Transform]:
    resize = Resize((size[0] * 256 // 224, size[1] * 256 // 224), "linear", "torchvision", "cover")
    return [resize, CenterCrop(size), *_keras("caffe", size, gray)[1:]]


def _teachable_machine(size: Size, gray: bool) -> list[Transform]:
    resize = Resize(size, "pillow-lanczos", "timm", "cover")
    return [resize, CenterCrop(size), *_to_gray(gray), Normalize([127.5], [127.5])]


def _tagger(size: Size, gray: bool) -> list[Transform]:
    resize = Resize(size, "pillow-bicubic", "timm", "contain")
    return [resize, CenterCrop(size, fill=[255]), ConvertColor("gray" if gray else "bgr")]


def _paddleocr(size: Size, gray: bool) -> list[Transform]:
    resize, order = Resize(size, "linear", "paddleocr", "height"), "gray" if gray else "bgr"
    return [resize, ConvertColor(order), Normalize([127.5], [127.5]), PadTo(size)]


RECIPES: dict[str, Callable[[Size, bool], list[Transform]]] = {
    "mindspore": partial(_resize_and_crop, "linear", "mindspore"),
    "mindspore-1.3": partial(_resize_and_crop, "linear", "mindspore-1.3"),
    "torchvision": partial(_resize_and_crop, "pillow-bilinear", "torchvision"),
    "ultralytics": _ultralytics,
    **{f"keras-{mode}": partial(_keras, mode) for mode in ("caffe", "tf", "torch", "none")},
    "caffe": _caffe,
    "teachable-machine": _teachable_machine,
    "tagger": _tagger,
    "paddleocr": _paddleocr,
}
USUAL_SIZE = (224, 224)
USUAL_SIZES = {"tagger": (448, 448), "paddleocr": (48, 192)}
"""The size for a model that takes any, where that is not `USUAL_SIZE`."""


def builtin(name: str, size: Size, channels: int = 3) -> Recipe:
    decode = Decode() if name.startswith("mindspore") else PILLOW_DECODE
    return Recipe(decode, tuple(RECIPES[name](size, channels == 1)), f"built-in {name}")
