"""transformers' ViTForImageClassification."""

import math

from infer_cli.formats.tape import Value, ints
from infer_cli.models.layers import Layers, ModelConfig, UnsupportedArchitecture

_STEM = "vit.embeddings.patch_embeddings.projection"
# The names of the blocks, and of the six linear layers in each, in transformers 4 and 5.
_NAMINGS = (
    ("vit.encoder.layer", "attention.attention.query", "attention.attention.key",
     "attention.attention.value", "attention.output.dense", "intermediate.dense", "output.dense"),
    ("vit.layers", "attention.q_proj", "attention.k_proj",
     "attention.v_proj", "attention.o_proj", "mlp.fc1", "mlp.fc2"),
)  # fmt: skip


def build(net: Layers, config: ModelConfig) -> tuple[Value, Value]:
    net.require_head()
    net.ignored.append("vit.pooler.")
    size = config.get("image_size", 224)
    height, width = (size, size) if isinstance(size, int) else size
    image = net.image_input(_STEM, height, width)
    heads, epsilon = config.get("num_attention_heads", 12), config.get("layer_norm_eps", 1e-12)
    naming = next((names for names in _NAMINGS if net.has(f"{names[0]}.0.{names[1]}")), None)
    if naming is None:
        raise UnsupportedArchitecture("its layers are not named as in ViTForImageClassification")

    def to_heads(x: Value, layer: str, order: list[int]) -> Value:
        size = net.shape(layer)[0] // heads
        return net.op("Transpose", net.reshape(net.linear(x, layer), 0, 0, heads, size), perm=order)

    x = _embed(net, image)
    depth = config.get("num_hidden_layers", 12)
    for index in range(depth):
        block = f"{naming[0]}.{index}"
        query, key, value, output, fc1, fc2 = (f"{block}.{layer}" for layer in naming[1:])
        queried = tokens = net.layer_norm(x, f"{block}.layernorm_before", epsilon)
        if index == depth - 1:  # Only the class token reaches the head.
            x, queried = (net.op("Slice", t, ints(0), ints(1), ints(1)) for t in (x, tokens))
        features = net.shape(query)[0]
        queries = to_heads(queried, query, [0, 2, 1, 3])
        scores = net.op("MatMul", queries, to_heads(tokens, key, [0, 2, 3, 1]))
        weights = net.op("Softmax", net.op("Mul", scores, 1 / math.sqrt(features // heads)))
        mixed = net.op("MatMul", weights, to_heads(tokens, value, [0, 2, 1, 3]))
        mixed = net.reshape(net.op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, features)
        x = net.op("Add", x, net.linear(mixed, output))
        hidden = net.linear(net.layer_norm(x, f"{block}.layernorm_after", epsilon), fc1)
        hidden = net.activation(hidden, config.get("hidden_act", "gelu"))
        x = net.op("Add", x, net.linear(hidden, fc2))
    class_token = net.op("Flatten", net.layer_norm(x, "vit.layernorm", epsilon))
    return image, net.linear(class_token, "classifier")


def _embed(net: Layers, image: Value) -> Value:
    """Return the class token and one token for each patch, with their positions added."""
    kernel = net.take(f"{_STEM}.weight")
    patches = net.op("Conv", image, kernel, *net.bias(_STEM), strides=list(kernel.shape[2:]))
    count = math.prod(size or 0 for size in patches.dims[2:])
    tokens = net.op("Transpose", net.reshape(patches, 0, 0, count), perm=[0, 2, 1])
    # An empty row in front receives the class token along with its position, at any batch size.
    tokens = net.op("Pad", tokens, ints(0, 1, 0, 0, 0, 0))
    positions = net.take("vit.embeddings.position_embeddings").copy()
    positions[:, :1] += net.take("vit.embeddings.cls_token")
    return net.op("Add", tokens, positions)
