"""Export small networks that try each operator's arguments, with MindSpore's outputs for them.

    pip install mindspore "numpy<2"
    python tests/generators/mindir_cases.py tests/data/mindir_cases [CASE...]

Run it with release 2.0, which passes arguments as attributes, and with 2.10, which passes them as
inputs. A case that a release cannot run on the CPU is reported and left out.
"""

import itertools
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore_export import export, seed_weights

mint = getattr(ms, "mint", None)
ODD = (2, 4, 7, 10)
CASES = {}
EQUIVALENTS = {}


class Each(nn.Cell):
    """Applies every layer to the same input."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.CellList([x if isinstance(x, nn.Cell) else Call(x) for x in layers])

    def construct(self, x):
        results = ()
        for layer in self.layers:
            results += (layer(x),)
        return results


class Call(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)


class First(Call):
    def construct(self, x):
        return self.function(x)[0]


def layers(shape=ODD, dynamic=None):
    """A case that returns a list of layers."""
    return lambda make: (
        CASES.update({make.__name__: (lambda: Each(make()), shape, dynamic)}) or make
    )


def function(shape=ODD, dynamic=None):
    """A case that is itself the network."""
    return lambda body: CASES.update({body.__name__: (lambda: Call(body), shape, dynamic)}) or body


def equivalent_of(name):
    """What stands in for a case whose operators MindSpore exports but cannot run on a CPU."""
    return lambda body: EQUIVALENTS.update({name: body})


def same_padded():
    windows = [(1, 2), (1, 3), (2, 3), (2, 1), (3, 2), ((2, 3), (3, 1)), (4, 3)]
    convs = [nn.Conv2d(4, 2, k, s, "same") for k, s in windows]
    convs += [nn.Conv2d(4, 2, 3, s, "same", dilation=(2, 3)) for s in (1, 2)]
    return convs + [pool(k, s, "same") for k, s in windows for pool in (nn.MaxPool2d, nn.AvgPool2d)]


@layers()
def same_padding():
    return same_padded()


@layers(dynamic=(None, 4, None, None))
def same_padding_of_dynamic_size():
    return same_padded()


@layers()
def convolutions():
    return [
        nn.Conv2d(4, 6, (2, 3), (2, 1), "pad", (0, 1, 2, 3), (1, 2), 2, has_bias=True),
        nn.Conv2d(4, 8, 3, 2, "valid", group=4),
        nn.SequentialCell(
            nn.Pad(((0, 0), (0, 0), (1, 0), (2, 1))), nn.Conv2d(4, 2, 3, 1, "pad", 1)
        ),
        nn.SequentialCell(nn.Conv2d(4, 3, 1, has_bias=True), nn.BatchNorm2d(3, eps=0.1)),
        nn.SequentialCell(nn.Flatten(), nn.Dense(280, 3), nn.BatchNorm1d(3)),
    ]


@layers()
def transposed_convolutions():
    return [
        nn.Conv2dTranspose(4, 2, 3, 2, "same"),
        nn.Conv2dTranspose(4, 2, (2, 3), (2, 1), "valid", has_bias=True),
        nn.Conv2dTranspose(4, 2, 4, 2, "pad", 1),
    ]


@layers((2, 4, 9))
def one_dimensional():
    return [nn.Conv1d(4, 2, 3, 2, "same"), nn.MaxPool1d(2, 2), nn.AvgPool1d(3, 2), nn.Dense(9, 2)]


@layers()
def padded_max_pools():
    settings = itertools.product([(3, 2, 1), (2, 2, 0), ((3, 2), (2, 3), (1, 0))], [False, True])
    pools = [nn.MaxPool2d(k, s, "pad", p, ceil_mode=c) for (k, s, p), c in settings]
    zeros_first = nn.SequentialCell(nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1))), nn.MaxPool2d(2, 2))
    return [*pools, nn.MaxPool2d(2, 2, "pad", 1, dilation=2), zeros_first]


@layers()
def padded_average_pools():
    settings = itertools.product([(3, 2, 1), (2, 2, 0), (4, 3, 1)], [False, True], [False, True])
    pools = [nn.AvgPool2d(k, s, "pad", p, ceil, count) for (k, s, p), ceil, count in settings]
    return [*pools, nn.AvgPool2d(3, 2, "pad", 1, True, True, 5)]


@layers((1, 2, 4, 5, 6))
def volume_pools():
    return [
        ops.MaxPool3D(2, 2, "same"),
        ops.MaxPool3D(3, 2, "pad", 1, True),
        ops.AvgPool3D(3, 2, "same"),
        ops.AvgPool3D(2, (1, 2, 2), "valid"),
    ]


@layers()
def adaptive_average_pools():
    return [nn.AdaptiveAvgPool2d(size) for size in (1, (7, 5), (3, 4), (None, 3), (9, 12))]


@layers(dynamic=(None, 4, None, None))
def adaptive_pools_of_dynamic_size():
    return [nn.AdaptiveAvgPool2d(size) for size in (1, (3, 4))]


@layers()
def adaptive_max_pools():
    return [nn.AdaptiveMaxPool2d(size) for size in (1, (3, 4), (7, 3))]


@layers()
def pools_with_positions():
    return [First(ops.MaxPoolWithArgmaxV2((3, 2), (2, 2), (1, 0), ceil_mode=True))]


@layers()
def normalizations():
    return [
        nn.LayerNorm((7, 10), 2, 2, epsilon=0.1),
        nn.LayerNorm((10,), 1, 3, epsilon=1e-5),
        nn.GroupNorm(2, 4, eps=0.01),
        ops.L2Normalize(1, 2.0),
        ops.LRN(1, 1.5, 0.2, 0.6),
        ops.LRN(2, 1.0, 0.0, 0.6),
    ]


@layers()
def activations():
    plain = [nn.SeLU(), ops.Softplus(), nn.Softsign(), nn.FastGelu(), nn.CELU(0.7), nn.LogSigmoid()]
    return [*plain, nn.HShrink(0.3), nn.SoftShrink(0.3), nn.GLU(1), nn.PReLU(4), nn.PReLU(1)]


@layers()
def softmaxes():
    return [nn.Softmax(1), nn.Softmax(0), nn.LogSoftmax(1), nn.LogSoftmax(-2), nn.Softmin(2)]


@function()
def arithmetic(x):
    y, n = x[:, :1] * 0.5 + 3, (x * 4).astype(ms.int32)
    return (
        x**2,
        y**x,
        ops.rsqrt(y),
        ops.log(y),
        ops.exp(x),
        ops.abs(x),
        -x,
        1 / y,
        2 - x,
        x // y,
        x % y,
        n // 3,
        n % 3,
        n * 0.5,
        n + x,
        ops.floor(x),
        ops.sin(x),
        ops.log1p(y),
        ops.addn([x, x, x]),
        ops.clip_by_value(x, -0.5, 0.25),
        ops.sign(x),
        ops.round(x * 3),
    )


@function()
def comparisons(x):
    big, small = x >= 0.5, x <= -0.5
    return (
        ops.logical_or(big, small),
        ops.logical_and(big, x != 1),
        ops.logical_not(big),
        big * x,
        ops.masked_fill(x, big, -1.0),
        ops.select(big, x, -x),
        big.any(1),
        small.all(0),
    )


@function()
def reductions(x):
    return (
        (
            x.mean(),
            x.sum(-1),
            x.max(1),
            x.min((0, 2), True),
            x.mean((1, 3), True),
            x.prod(1),
            x.argmax(1),
            ops.argmin(x, -1),
            x.var(1),
            x.std((2, 3), 1),
            ops.cumsum(x, 2),
        )
        + tuple(ops.max(x, 1))
        + tuple(ops.min(x, 2, True))
        + tuple(ops.topk(x, 2))
        + tuple(ops.sort(x, 1, True))
    )


@function()
def norms(x):
    return ops.norm(x, dim=1), ops.norm(x, 1, dim=2, keepdim=True), ops.logsumexp(x, 1)


@function()
def slices(x):
    return (
        x[..., ::2],
        x[:, -1],
        x[:, None, 1:3],
        x[::-1],
        x[0, ..., 2],
        x[..., -3:, 8:2:-2],
        x[None, ..., None],
        x[:, 1:100],
        ops.slice(x, (0, 1, 2, 3), (1, -1, 2, 4)),
    )


@function()
def slice_masks(x):
    return (
        ops.StridedSlice(1, 2, 0, 0, 4)(x, (1, 1, -2), (2, 2, -1), (1, 1, 1)),
        ops.StridedSlice(0, 0, 1, 0, 0)(x, (0, 1), (0, 9), (1, 3)),
        ops.StridedSlice(0, 0, 0, 2, 0)(x, (0, 0, 1), (1, 1, 3), (1, 1, 1)),
        ops.StridedSlice(2, 2, 0, 0, 0)(x, (0, 0), (2, 0), (1, -1)),
    )


@equivalent_of("slice_masks")
def _(x):  # The CPU kernel reads outside its input when given an ellipsis or a new axis.
    return x[:2, 1:, -2], x[..., 1:9:3], x[:1, None, 1:3], x[:2, ::-1]


@function()
def gathers(x):
    index = ms.Tensor([[0, 2, 1], [3, 3, 0]], ms.int32)
    return (
        ops.gather(x, index, 2),
        ops.gather(x, index, 1, 1),
        ops.gather(x, index, 3, 1),
        ops.gather_nd(x, index[:1]),
        ops.gather_elements(x[:, :, 0, 0], 1, index),
        ops.one_hot(index, 4, ms.Tensor(2.0), ms.Tensor(-1.0), 1) * x[0, 0, 0, 0],
    )


@function()
def rearranging(x):
    return (
        (
            ops.stack([x, -x], -1),
            ops.concat([x, x], -2),
            ops.tile(x[0], (2, 1, 1, 2)),
            ops.broadcast_to(x[:, :1], (-1, 3, -1, -1)),
            x[:1, :1].squeeze(),
            x.swapaxes(0, 2),
            ops.flip(x, (1, 3)),
            x.flatten(start_dim=2),
            ops.zeros_like(x) + ops.ones_like(x),
        )
        + tuple(ops.split(x, 3, 3))
        + tuple(ops.split(x, (1, 3), 1))
        + tuple(ops.chunk(x, 3, 2))
        + tuple(ops.unstack(x, 1))
    )


@function()
def rolls(x):
    return ops.roll(x, (2, -3), (2, 3)), ops.roll(x, 9, 1)


@equivalent_of("rolls")
def _(x):
    return np.roll(x, (2, -3), (2, 3)), np.roll(x, 9, 1)


@function()
def pads(x):
    return (
        ops.pad(x, (1, 2, 0, 3), value=1.5),
        ops.pad(x, (2, 1, 1, 0), "reflect"),
        ops.pad(x, (1, 2, 3, 0), "replicate"),
        ops.pad(x, (-1, 2, 1, -2)),
    )


@layers()
def mirror_pads():
    return [nn.Pad(((0, 0), (0, 0), (1, 2), (3, 0)), mode) for mode in ("REFLECT", "SYMMETRIC")]


@function()
def products(x):
    a = x[0, 0]
    return (
        ops.MatMul(True, False)(a, a),
        ops.BatchMatMul(True, False)(x, x),
        ops.BatchMatMul(False, True)(x, x),
        ops.matmul(x, a.T),
        ops.matmul(x, a[0]),
    )


@function()
def resizes(x):
    return (
        ops.interpolate(x, (11, 6), mode="bilinear"),
        ops.interpolate(x, (5, 13), mode="bilinear", align_corners=True),
        ops.ResizeBilinearV2()(x, (9, 4)),
        ops.interpolate(x, (21, 6), mode="nearest"),
        ops.ResizeNearestNeighbor((13, 4), True)(x),
    )


@function()
def bicubic(x):
    return ops.interpolate(x, (11, 6), mode="bicubic")


@function()
def bicubic_by_corners(x):  # Apart, since in 2.0 two of these in a graph share their settings.
    return ops.interpolate(x, (5, 12), mode="bicubic", align_corners=True)


@function((1, 4, 6, 8))
def patches(x):
    return ops.SpaceToDepth(2)(x), ops.DepthToSpace(2)(x), ops.unfold(x, (2, 3), (2, 1), 1, (1, 2))


@function(dynamic=(None, 4, None, None))
def dynamic_shapes(x):
    n, c, h, w = x.shape
    rows = x.reshape(n, c, h * w).transpose(0, 2, 1)
    return rows, x[:, :, : h // 2], x.reshape(n * c, -1), ops.tile(x[:1], (n + 1, 1, 1, 1)), x / w


@function()
def branches(x):
    if x.mean() > 0:
        y, z = x * 2, x[0]
    else:
        y, z = x - 1, x[1]
    if y.sum() < -1e6:
        return y, -z
    if z.max() > 1:
        y = y + 5
    return y, z


@function()
def augmented_assignment(x):
    y = x * 2
    y += x
    z = y * 3
    y *= z
    y -= 1
    return y, z


@function()
def slice_assignment(x):
    y = x * 2
    y[:, 1:3] = x[:, :2]
    return y


@function((2, 6, 5))
def fourier(x):
    z = ops.fft2(x, (4, 8), norm="forward")
    half = ops.rfft(x, dim=1, norm="ortho")
    return (
        z.real(),
        z.imag(),
        ops.ComplexAbs()(ops.ifftn(z)),
        ops.irfft(half * half, 7, 1),
        ops.rfft2(x).real(),
    )


@function((2, 6, 5))
def fourier_with_size(x):
    half = ops.FFTWithSize(2, False, True, "forward")(x)
    whole = ops.FFTWithSize(1, False, True, onesided=False)(x)
    back = ops.FFTWithSize(2, True, True, "ortho", True, (6, 5))(half)
    return half.real(), whole.imag(), back, ops.FFTWithSize(1, True, False)(whole).real()


@function()
def mint_reductions(x):
    return (
        (
            mint.sum(x, (1, 2), True),
            mint.mean(x),
            mint.argmax(x, 1),
            mint.argmax(x),
            mint.cumsum(x, 1),
            mint.prod(x, 1),
        )
        + tuple(mint.max(x, 1))
        + tuple(mint.topk(x, 2, 1, False))
    )


@equivalent_of("mint_reductions")
def _(x):
    sums = x.sum((1, 2), keepdims=True), x.mean(), x.argmax(1), x.argmax(), x.cumsum(1), x.prod(1)
    return [*sums, x.max(1), x.argmax(1), np.sort(x, 1)[:, :2], x.argsort(1)[:, :2]]


@function()
def mint_rearranging(x):
    return (
        (
            mint.narrow(x, 2, -3, 2),
            mint.stack([x, x], 2),
            mint.permute(x, (3, 0, 2, 1)),
            mint.flatten(x, 1, 2),
            mint.unsqueeze(x, -1),
            mint.add(x, x, alpha=0.5),
            mint.sub(x, 2.0),
            mint.clamp(x, max=0.1),
        )
        + tuple(mint.split(x, (1, 3), 1))
        + tuple(mint.chunk(x, 3, 2))
    )


@equivalent_of("mint_rearranging")
def _(x):
    moved = x[:, :, -3:-1], np.stack([x, x], 2), x.transpose(3, 0, 2, 1), x.reshape(2, 28, 10)
    others = x[..., None], x + 0.5 * x, x - 2, x.clip(max=0.1)
    return [*moved, *others, *np.split(x, [1], 1), *np.split(x, [3, 6], 2)]


@layers()
def mint_pools():
    settings = itertools.product([(3, 2, 1), (2, 2, 1), (4, 3, 1)], [False, True])
    pools = [mint.nn.AvgPool2d(k, s, p, True, count) for (k, s, p), count in settings]
    return [*pools, mint.nn.AvgPool2d(2, divisor_override=3), mint.nn.AdaptiveAvgPool2d((3, 4))]


@equivalent_of("mint_pools")
def _(x):
    settings = itertools.product([(3, 2, 1), (2, 2, 1), (4, 3, 1)], [False, True])
    pools = [nn.AvgPool2d(k, s, "pad", p, True, count) for (k, s, p), count in settings]
    pools += [nn.AvgPool2d(2, 2, "pad", divisor_override=3), nn.AdaptiveAvgPool2d((3, 4))]
    return [pool(ms.Tensor(x)).asnumpy() for pool in pools]


if __name__ == "__main__":
    folder, release = Path(sys.argv[1]), ms.__version__.rpartition(".")[0]
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or CASES:
        make, shape, dynamic = CASES[name]
        rng = np.random.default_rng(0)
        try:
            net = make()
            seed_weights(net, rng)
            inputs = [rng.normal(size=shape).astype(np.float16).astype(np.float32)]
            export(net, inputs, folder / f"ms{release}_{name}", dynamic, EQUIVALENTS.get(name))
        except Exception as error:
            print(f"{name}: left out: {' '.join(str(error).split())[:200]}", flush=True)
