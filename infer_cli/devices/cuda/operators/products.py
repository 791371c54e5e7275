"""Matrix products and attention."""

from typing import Any

import torch
import torch.nn.functional as F
from onnx import NodeProto
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from infer_cli.devices.cuda.operators.stacks import aligned, only, operator

_FEW_TOKENS = 64


def dense(x: Tensor, weights: Tensor, bias: Tensor | None, gelu: str = "") -> Tensor:
    """cuBLAS adds the bias as it writes the product, and can apply the tanh form of GELU too.

    `gelu` is Gelu's attribute `approximate`, or empty for no activation.
    """
    rows = x.flatten(0, -2)
    if gelu and bias is not None and x.is_cuda and x.dtype == torch.float16:
        y = torch._addmm_activation(bias, rows, weights, use_gelu=True)  # Within 5e-4 of either.
    else:
        y = F.linear(rows, weights.T, bias)
        y = F.gelu(y, approximate=gelu) if gelu else y
    return y.view(*x.shape[:-1], y.shape[-1])


@operator("MatMul", precision="narrow")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if len(b) == 1 and b.ndim <= 3:
        return a @ b[0]
    y = torch.matmul(*aligned(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b))
    y = y.squeeze(-2) if a.ndim == 2 else y
    return y.squeeze(-1) if b.ndim == 2 else y


@operator("Gemm", precision="narrow")
def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **settings: Any) -> Tensor:
    a = a.mT if settings.get("transA") and a.ndim > 2 else a
    b = b.mT if settings.get("transB") else b
    alpha, beta = settings.get("alpha", 1), settings.get("beta", 1)
    if alpha == beta == len(b) == 1 and c is not None and c.shape == (1, b.shape[2]):
        return F.linear(a, b[0].T, c[0])
    y = matmul(a, b) if alpha == 1 else alpha * matmul(a, b)
    return y if c is None or not beta else torch.add(*aligned(y, c), alpha=beta)


@operator("Einsum", precision="narrow")
def einsum(*stacks: Tensor, equation: str) -> Tensor:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
        result = "".join(["...", *once] if "..." in terms else once)
    spare = next(letter for letter in "ZYXWVUTSRQzyxwvutsrq" if letter not in equation)
    return torch.einsum(f"{spare}{terms.replace(',', ',' + spare)}->{spare}{result}", *stacks)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any) -> Tensor:
    """Run scaled dot-product attention with the kernel that is quickest for this many tokens.

    PyTorch prefers cuDNN's, which for few tokens takes up to 3.6 times as long.
    """
    if k.shape[-2] > _FEW_TOKENS:
        return F.scaled_dot_product_attention(q, k, v, mask, **options)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(q, k, v, mask, **options)


def _attention_objection(node: NodeProto) -> str | None:
    plain = only(is_causal=[0], softcap=[0], left_window_size=[-1], right_window_size=[-1])
    return "it has a cache" if any(node.input[4:]) else plain(node)


@operator("Attention", precision="narrow", objection=_attention_objection)
def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *unused: None, **settings: Any
) -> Tensor:
    count, joined = max(len(x) for x in (q, k, v, mask) if x is not None), q.ndim == 4
    if joined:  # The heads lie side by side in the last axis.
        heads = settings["q_num_heads"], *[settings["kv_num_heads"]] * 2
        q, k, v = (torch.unflatten(x, 3, (n, -1)).transpose(2, 3) for x, n in zip((q, k, v), heads))
    if mask is not None:
        mask = aligned(mask, q)[0].expand(count, q.shape[1], -1, -1, -1).flatten(0, 1)
    q, k, v = (x.expand(count, *x.shape[1:]).flatten(0, 1) for x in (q, k, v))
    scale, grouped = settings.get("scale"), q.shape[1] != k.shape[1]
    y = attend(q, k, v, mask, scale=scale, enable_gqa=grouped)
    return torch.unflatten(y.transpose(1, 2).flatten(2) if joined else y, 0, (count, -1))
