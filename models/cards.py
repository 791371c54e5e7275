"""The models that `-m` knows by name. Each is pinned to a commit, so its answers never change."""

from typing import NamedTuple


class Card(NamedTuple):
    repo: str
    revision: str
    files: list[str]
    license: str


CARDS = {
    "resnet50": Card(
        repo="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        files=["config.json", "model.safetensors"],
        license="Apache-2.0",
    ),
    "resnet18": Card(
        repo="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        files=["config.json", "model.safetensors"],
        license="Apache-2.0",
    ),
    "vit-base": Card(
        repo="google/vit-base-patch16-224",
        revision="3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        files=["config.json", "preprocessor_config.json", "model.safetensors"],
        license="Apache-2.0",
    ),
    "siglip": Card(
        repo="google/siglip-base-patch16-224",
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        files=[
            "config.json",
            "preprocessor_config.json",
            "model.safetensors",
            "spiece.model",
            "tokenizer_config.json",
        ],
        license="Apache-2.0",
    ),
    "dinov2-small": Card(
        repo="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        files=["config.json", "preprocessor_config.json", "model.safetensors"],
        license="Apache-2.0",
    ),
}
