"""Record what each of transformers' image processors does with each unusual setting.

    pip install torch torchvision transformers
    python tests/generators/processor_settings.py

Writes tests/data/processor_settings.json. A case holds the tensor's shape and the mean of each of
its channels in each quarter. Settings that transformers refuses are left out.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

DATA = Path(__file__).parents[1] / "data"
PROCESSORS = "ViT Siglip Beit DeiT ConvNext PoolFormer Levit MobileNetV1 MobileNetV2 MobileViT"
PROCESSORS += " EfficientNet Bit CLIP Segformer Pvt"
SWITCHES = ("do_normalize", "do_rescale", "do_center_crop", "do_flip_channel_order")
SETTINGS = {
    "bare": {},
    **{f"{key}={value}": {key: value} for key in SWITCHES for value in (True, None)},
    "short_side": {"default_to_square": False},
    "square": {"default_to_square": True},
    "padded": {"do_pad": True, "pad_size": {"height": 40, "width": 44}},
    "padded_to_nothing": {"do_pad": True},
    "boxed": {"size": {"max_height": 20, "max_width": 24}},
    "no_crop_pct": {"crop_pct": None},
    "offset": {"rescale_offset": True, "include_top": None},
    "square_size": {"use_square_size": True, "do_center_crop": False},
}
picture = Image.fromarray(np.load(DATA / "preprocessing.npz")["picture_0"])
cases = []
for processor in PROCESSORS.split():
    for name, settings in SETTINGS.items():
        kind = {"image_processor_type": f"{processor}ImageProcessor"}
        config = kind | {"size": 20, "crop_size": 16} | settings
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "preprocessor_config.json").write_text(json.dumps(config))
            try:
                loaded = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
                tensor = np.asarray(loaded(picture)["pixel_values"][0], np.float64)
            except (ValueError, TypeError, AttributeError) as error:
                print(processor, name, error)
                continue
        halves = np.array_split(tensor, 2, 1)
        quarters = [part.mean((1, 2)) for half in halves for part in np.array_split(half, 2, 2)]
        means = np.round(quarters, 4).ravel().tolist()
        cases.append({"config": config, "shape": tensor.shape, "means": means})
(DATA / "processor_settings.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
