"""Convert full-size Keras classifiers to TFLite, with seeded weights and LiteRT's outputs.

    pip install tensorflow-cpu ai-edge-litert pillow
    python tests/generators/tflite_families.py PHOTOS FOLDER [MODEL[:FORM,...]...]
    INFER_CLI_TEST_LITE_EXPORTS=FOLDER make test

PHOTOS is a folder of photographs to calibrate on. The files are large, so they are not committed.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from tflite_cases import convert, perturb, save, vit

FAMILIES = [
    *("MobileNet", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "EfficientNetV2B0"),
    *("ResNet50", "ResNet50V2", "InceptionV3", "Xception", "DenseNet121", "NASNetMobile"),
    *("ConvNeXtTiny", "ViT"),
]
TAKE_BYTES = ("MobileNetV3", "EfficientNet", "ConvNeXt")  # These scale their pixels themselves.


def build(name):
    keras.utils.set_random_seed(0)
    if name == "ViT":
        return vit(side=224, patch=16, width=192, depth=4, classes=1000)
    return getattr(keras.applications, name)(weights=None, classifier_activation=None)


def main(photos, folder, *choices):
    for choice in choices or FAMILIES:
        name, _, forms = choice.partition(":")
        model = build(name)
        side = model.input_shape[1] or 224
        paths = sorted(Path(photos).iterdir())[::50]
        images = np.float32([Image.open(p).convert("RGB").resize((side, side)) for p in paths])
        images = images if name.startswith(TAKE_BYTES) else images / 127.5 - 1
        perturb(model, images)
        for form in (forms or "float,int8").split(","):
            save(Path(folder, f"{name}_{form}"), convert(model, form, images), images[:1])


if __name__ == "__main__":
    main(*sys.argv[1:])
