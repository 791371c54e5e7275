"""What a user's own script would do to find images and prepare them for resnet50.a1_in1k."""

from pathlib import Path

import numpy as np
from PIL import Image

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def images_in(path):
    return sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]


def to_batch(path):
    picture = Image.open(path).convert("RGB")
    width, height = (int(235 * side / min(picture.size)) for side in picture.size)
    x, y = round((width - 224) / 2), round((height - 224) / 2)
    picture = picture.resize((width, height), Image.BICUBIC).crop((x, y, x + 224, y + 224))
    return ((np.asarray(picture, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)[None]
