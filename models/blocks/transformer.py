"""Attention, and the pre-norm transformer block of ViT, DeiT, DINOv2, Swin, CLIP and SigLIP.

Tokens are shaped (batch, tokens, features).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.tokens import slice_tokens
from infer_cli.models.layers import Layers, ModelConfig, known_activation
from infer_cli.models.weight_tape import Linear
from infer_cli.support.arrays import Array

# What the parts of a block are called, in timm and in the models and releases of transformers.
_NORM_1 = ("norm1", "layernorm_before", "layer_norm1")
_NORM_2 = ("norm2", "layernorm_after", "layer_norm2")
_SCALE_1 = ("ls1.gamma", "layer_scale1.lambda1")
_SCALE_2 = ("ls2.gamma", "layer_scale2.lambda1")
_QUERY_KEY_VALUE = ("attention.attention.{word}", "attention.self.{word}")
_QUERY_KEY_VALUE_PROJ = ("attention.{word[0]}_proj", "self_attn.{word[0]}_proj")
_OUTPUT = ("attn.proj", "attention.output.dense", "attention.o_proj", "self_attn.out_proj")
_EXPAND = ("mlp.fc1", "intermediate.dense", "mlp.weights_in", "mlp.gate_proj")
_CONTRACT = ("mlp.fc2", "output.dense", "mlp.weights_out", "mlp.down_proj")


def attend(
    net: Layers,
    queries: Value,
    keys: Value,
    values: Value,
    head_size: int,
    bias: Value | Array | None = None,
) -> Value:
    """Add scaled dot-product attention, in the form that the engines fuse.

    Queries and values are shaped (batch, heads, tokens, head size), and keys are transposed.
    """
    scores = net.op("Mul", net.op("MatMul", queries, keys), 1 / math.sqrt(head_size))
    if isinstance(bias, np.ndarray) and len(bias) > 1:
        by_image = net.op("Add", net.reshape(scores, -1, *bias.shape), bias)
        scores = net.reshape(by_image, -1, *bias.shape[1:])
    elif bias is not None:
        scores = net.op("Add", scores, bias)
    return net.op("MatMul", net.op("Softmax", scores), values)


@dataclass(frozen=True)
class Transformer:
    """The settings that hold for all of a transformer's blocks, and methods to add them."""

    net: Layers
    heads: int
    epsilon: float
    activation: str
    gated: bool = False  # Whether the MLP multiplies one half of its features by the other: SwiGLU.

    @classmethod
    def from_config(
        cls, net: Layers, config: ModelConfig, epsilon: float, activation: str, heads: int = 12
    ) -> Self:
        """Read transformers' config. The other arguments are the model type's defaults."""
        activation = known_activation(config.get("hidden_act", activation))
        heads = config.get("num_attention_heads", heads)
        return cls(net, heads, config.get("layer_norm_eps", epsilon), activation)

    def norm(self, x: Value, layer: str) -> Value:
        return self.net.layer_norm(x, layer, self.epsilon)

    def encode(
        self, x: Value, blocks: Sequence[str], keep: int | None = None, bias: Value | None = None
    ) -> Value:
        """Add the blocks. If only the first `keep` tokens are wanted, the last computes no more."""
        for name in blocks[:-1]:
            x = self.block(x, name, bias=bias)
        return self.block(x, blocks[-1], keep, bias)

    def block(
        self, x: Value, name: str, keep: int | None = None, bias: Value | Array | None = None
    ) -> Value:
        """Add one block. `bias` is added to its attention scores."""
        net = self.net
        queried = tokens = self.norm(x, self._find(name, _NORM_1))
        if keep:
            x, queried = (slice_tokens(net, part, 0, keep) for part in (x, tokens))
        mixed = self.attention(queried, tokens, self._query_key_value(name), bias)
        x = net.op("Add", x, net.linear(mixed, self._take_scaled(name, _OUTPUT, _SCALE_1)))
        return net.op("Add", x, self.mlp(self.norm(x, self._find(name, _NORM_2)), name))

    def attention(
        self,
        queried: Value,
        tokens: Value,
        query_key_value: Sequence[Linear],
        bias: Value | Array | None = None,
    ) -> Value:
        """Add multi-head attention from `queried` to `tokens`, without the output projection."""
        net, (query, key, value) = self.net, query_key_value
        features = len(query.weight)
        size, rest = divmod(features, self.heads)
        if rest:
            raise ValueError(f"{features} features cannot be shared among {self.heads} heads")

        def to_heads(x: Value, layer: Linear, *order: int) -> Value:
            return net.transpose(net.reshape(net.linear(x, layer), 0, 0, self.heads, size), *order)

        queries, keys = to_heads(queried, query, 0, 2, 1, 3), to_heads(tokens, key, 0, 2, 3, 1)
        mixed = attend(net, queries, keys, to_heads(tokens, value, 0, 2, 1, 3), size, bias)
        return net.reshape(net.transpose(mixed, 0, 2, 1, 3), 0, 0, features)

    def mlp(self, x: Value, block: str) -> Value:
        """Add a block's MLP, with its layer scale folded in."""
        net = self.net
        expand = net.take_linear(self._find(block, _EXPAND))
        if self.gated:
            is_split = net.has(up_name := f"{block}.mlp.up_proj")
            gate, up = (expand, net.take_linear(up_name)) if is_split else expand.split(2)
            gates = net.activation(net.linear(x, gate), self.activation)
            hidden = net.op("Mul", gates, net.linear(x, up))
        else:
            hidden = net.activation(net.linear(x, expand), self.activation)
        return net.linear(hidden, self._take_scaled(block, _CONTRACT, _SCALE_2))

    def _find(self, block: str, names: Sequence[str]) -> str:
        return self.net.find(*(f"{block}.{name}" for name in names))

    def _take_scaled(self, block: str, names: Sequence[str], scale_names: Sequence[str]) -> Linear:
        scale = self.net.take_optional(*(f"{block}.{name}" for name in scale_names))
        return self.net.take_linear(self._find(block, names)).scaled(scale)

    def _query_key_value(self, block: str) -> list[Linear]:
        if self.net.has(f"{block}.attn.qkv"):
            return self.net.take_linear(f"{block}.attn.qkv").split(3)
        patterns = (*_QUERY_KEY_VALUE, *_QUERY_KEY_VALUE_PROJ)
        names = ([p.format(word=word) for p in patterns] for word in ("query", "key", "value"))
        return [self.net.take_linear(self._find(block, choices)) for choices in names]


def encoder_blocks(net: Layers, config: ModelConfig, prefix: str) -> list[str]:
    """Name as many blocks as transformers' config counts, in the model under `prefix`."""
    lists = (f"{prefix}{name}" for name in ("encoder.layer", "encoder.layers", "layers"))
    blocks = next(filter(net.numbered, lists), f"{prefix}encoder.layer")
    return [f"{blocks}.{index}" for index in range(config.get("num_hidden_layers", 12))]
