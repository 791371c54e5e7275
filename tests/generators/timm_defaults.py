"""Write the table of what timm knows of the architectures that are built in.

pip install ".[export]"
python tests/generators/timm_defaults.py models/timm_defaults.csv
"""

import csv
import sys
from collections import defaultdict

import timm
import torch

from infer_cli.models.exporting.timm_networks import ends_of
from infer_cli.models.timm_defaults import backbone_size

MODULES = ["resnet", "efficientnet", "mobilenetv3", "convnext"]
MODULES += ["vision_transformer", "deit", "swin_transformer"]
COLUMNS = "architecture tags stem heads backbone_size height width crop_pct crop_mode"
COLUMNS += " interpolation mean std"


def preprocessing(settings):
    statistics = (" ".join(map(str, settings[key])) for key in ("mean", "std"))
    geometry = (settings[key] for key in ("crop_pct", "crop_mode", "interpolation"))
    return (*settings["input_size"][1:], *geometry, *statistics)


def rows_of(name):
    with torch.device("meta"):
        network = timm.create_model(name, num_classes=2)
    ends = ends_of(network)
    size = backbone_size(network.state_dict(), ends)
    tags = defaultdict(list, {preprocessing(network.pretrained_cfg): []})
    for tagged in timm.list_models(f"{name}.*", include_tags=True):
        settings = timm.get_pretrained_cfg(tagged).to_dict()
        tags[preprocessing(settings)].append(tagged.partition(".")[2])
    for values, names in tags.items():
        yield name, " ".join(names).strip(), ends.stem, " ".join(ends.heads), size, *values


with open(sys.argv[1], "w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS.split())
    for name in timm.list_models(module=MODULES):
        writer.writerows(rows_of(name))
