"""Export one small network split and encrypted at once, and with each kind of embedded step.

pip install mindspore "numpy<2"
python tests/generators/mindir_containers.py tests/data/mindir_containers
"""

import sys
from pathlib import Path

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore import nn
from mindspore.dataset import transforms, vision
from mindspore.train import serialization
from mindspore_export import seed_weights

KEY = b"a key that ends in a newline..\r\n"
PHOTO = np.fromfile(Path(__file__).parents[2] / "test_data/cat.jpg", np.uint8)
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
CHAINS = {
    "to_tensor": [
        *(vision.Decode(), vision.Resize(10, vision.Inter.PILCUBIC), vision.CenterCrop(8)),
        *(vision.ToTensor(), vision.Normalize(MEAN, STD, is_hwc=False)),
    ],
    "crop_and_pad": [
        *(vision.Decode(), vision.Resize((20, 30), vision.Inter.AREA), vision.Crop((3, 5), (4, 5))),
        *(
            vision.Pad((1, 3, 2, 1), (10, 20, 30)),
            vision.HWC2CHW(),
            transforms.TypeCast(ms.float32),
        ),
    ],
    "two_paddings": [
        *(vision.Decode(), vision.Resize((2, 6), vision.Inter.NEAREST), vision.Pad((1, 3))),
        *(vision.Rescale(0.5, -1), vision.HWC2CHW()),
    ],
    "random": [
        *(vision.Decode(), vision.Resize((8, 8)), vision.RandomHorizontalFlip()),
        *(vision.Rescale(1, 0), vision.HWC2CHW()),
    ],
}

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
folder.mkdir(parents=True, exist_ok=True)
net = nn.SequentialCell(nn.Conv2d(3, 2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Dense(32, 4))
seed_weights(net, rng)
net.set_train(False)
x = rng.normal(size=(1, 3, 8, 8)).astype(np.float32)
expected = {"input_0": x, "output_0": net(ms.Tensor(x)).asnumpy()}

for name, chain in CHAINS.items():
    dataset = ds.GeneratorDataset([(PHOTO, 0)], ["image", "label"], shuffle=False)
    dataset = dataset.map(transforms.TypeCast(ms.int32), "label").map(chain, "image").batch(1)
    if name != "random":
        expected[name] = next(dataset.create_tuple_iterator(output_numpy=True))[0]
    ms.export(
        net, ms.Tensor(x), file_name=str(folder / name), file_format="MINDIR", dataset=dataset
    )

serialization.TOTAL_SAVE = 0  # Split however small the weights are.
for mode in ("AES-GCM", "AES-CBC"):
    path = str(folder / mode[4:].lower())
    ms.export(net, ms.Tensor(x), file_name=path, file_format="MINDIR", enc_key=KEY, enc_mode=mode)
np.savez_compressed(folder / "expected.npz", **expected)
