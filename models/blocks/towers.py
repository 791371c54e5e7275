"""What the image and text towers of transformers' CLIP and SigLIP have in common."""

import numpy as np

from infer_cli.formats.tape import Value, ints
from infer_cli.models.blocks.configs import as_size, table_in
from infer_cli.models.blocks.tokens import flatten_map
from infer_cli.models.layers import Layers, ModelConfig
from infer_cli.models.parts import LOGIT_BIAS, LOGIT_SCALE, TEXT_LENGTH

# The weights that one tower leaves unused.
BESIDE_IMAGE_TOWER = ("text_model.", "text_projection.", "logit_", "position_ids")
BESIDE_TEXT_TOWER = ("vision_model.", "visual_projection.", "logit_", "position_ids")


def tower_config(config: ModelConfig, tower: str) -> ModelConfig:
    """Return the settings of the `vision` or the `text` tower, from its own config or a pair's."""
    if config.get("model_type", "").endswith(f"_{tower}_model"):
        return config
    # Early CLIP configs have a second table, which overrides the first.
    return table_in(config, f"{tower}_config_dict") or table_in(config, f"{tower}_config")


def tower_prefix(net: Layers, tower: str) -> str:
    """Return how a tower's weights' names begin. Saved alone, it may have no prefix."""
    return "" if net.has("embeddings.position_embedding") else f"{tower}_model."


def embed_patches(net: Layers, settings: ModelConfig, prefix: str) -> tuple[Value, Value]:
    """Return an image input, and a token for each of its patches."""
    stem = f"{prefix}embeddings.patch_embedding"
    image = net.image_input(stem, *as_size(settings.get("image_size", 224)))
    return image, flatten_map(net, net.patch_conv(image, stem))


def embed_text(net: Layers, prefix: str) -> tuple[Value, Value, Value]:
    """Return an input of token ids of any length, their places from 0, and their embeddings."""
    ids = net.value(np.int64, (None, None))
    positions = net.take(f"{prefix}embeddings.position_embedding.weight")
    length = net.op("Shape", ids, start=1)
    places = net.op("Slice", ints(*range(len(positions))), ints(0), length)
    places.shape = (None,)
    tokens = net.op("Gather", net.take(f"{prefix}embeddings.token_embedding.weight"), ids)
    return ids, places, net.op("Add", tokens, net.op("Gather", positions, places))


def text_metadata(net: Layers) -> dict[str, str]:
    """Return what it takes to use a text tower. CLIP has no bias."""
    length = net.shape(f"{tower_prefix(net, 'text')}embeddings.position_embedding")[0]
    metadata = {TEXT_LENGTH: str(length), LOGIT_SCALE: str(net.take("logit_scale").item())}
    if (bias := net.take_optional("logit_bias")) is not None:
        metadata[LOGIT_BIAS] = str(bias.item())
    return metadata
