"""Folding padding, biases and batch normalisation into their neighbours.

Conv(Pad(x, 0), w)             = Conv(x, w), with larger pads
MaxPool(Pad(x, 0))             = MaxPool(x), with larger pads, when x >= 0
Conv(x, w) + b                 = Conv(x, w, b), and the same for Gemm
BatchNormalization(Conv(x, w, b), g, beta, mean, var)
                               = Conv(x, w * s, (b - mean) * s + beta), s = g / sqrt(var + eps)
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from infer_cli.formats.tape import Branch, Node, Tape, Value
from infer_cli.support.arrays import Array


def fuse(tape: Tape, nodes: list[Node], outputs: list[Value]) -> list[Node]:
    """Return the nodes that `outputs` need, fused."""
    nodes = _needed(nodes, outputs)
    uses = Counter(value.name for node in nodes for value in reads(node))
    uses.update(value.name for value in outputs)
    producers: dict[Value | None, Node] = {}
    kept = []
    for node in nodes:
        for branch in _branches(node):
            branch.nodes = fuse(tape, branch.nodes, branch.outputs)
        before = producers.get(node.inputs[0]) if node.inputs else None
        if before and before.operator == "Pad":
            _absorb_padding(tape, before, node, producers.get(before.inputs[0]))
        elif before and uses[before.outputs[0].name] == 1 and _absorb_affine(tape, before, node):
            before.outputs = node.outputs
            producers[node.outputs[0]] = before
            continue
        producers |= dict.fromkeys(node.outputs, node)
        kept.append(node)
    return _needed(kept, outputs)


def reads(node: Node) -> Iterator[Value]:
    """Every value that a node or its subgraphs read."""
    yield from (value for value in node.inputs if value is not None)
    for branch in _branches(node):
        yield from branch.outputs
        for inner in branch.nodes:
            yield from reads(inner)


def _branches(node: Node) -> list[Branch]:
    return [value for value in node.attributes.values() if isinstance(value, Branch)]


def _needed(nodes: list[Node], outputs: list[Value]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(reads(node))
            kept.append(node)
    return kept[::-1]


def _constants(values: list[Value | None]) -> list[Array] | None:
    arrays = [value.constant for value in values if value and value.constant is not None]
    return arrays if len(arrays) == len(values) else None


def _absorb_padding(tape: Tape, pad: Node, node: Node, before_pad: Node | None) -> None:
    settings = _constants(pad.inputs[1:])
    if node.operator not in ("Conv", "MaxPool") or not settings or "auto_pad" in node.attributes:
        return
    amounts = settings[0].reshape(2, -1)
    is_zeros = pad.attributes.get("mode", "constant") == "constant" and not np.any(settings[1:])
    if not is_zeros or amounts[:, :2].any() or amounts.min() < 0:
        return
    pads = amounts[:, 2:].ravel() + node.attributes.get("pads", 0)
    if node.operator == "MaxPool":
        fits = (pads.reshape(2, -1) < node.attributes["kernel_shape"]).all()
        plain = len(node.outputs) == 1 and not node.attributes.get("ceil_mode")
        if not (fits and plain and before_pad and before_pad.operator == "Relu"):
            # onnxruntime 1.24 fuses these even so, wrongly, unless the zero is a negative one.
            pad.inputs[2:] = [tape.constant(-0.0, pad.outputs[0].dtype)]
            return
    node.inputs[0] = pad.inputs[0]
    node.attributes["pads"] = pads.tolist()


def _absorb_affine(tape: Tape, layer: Node, node: Node) -> bool:
    """Fold a per-channel scale and shift into the Conv or Gemm before it."""
    if layer.operator not in ("Conv", "Gemm") or {"alpha", "beta"} & set(layer.attributes):
        return False
    weights, arguments = _constants(layer.inputs[1:]), _constants(node.inputs[1:])
    result = layer.outputs[0].shape
    if not weights or not arguments or result is None:
        return False
    kernel, bias = weights[0], weights[1] if len(weights) > 1 else np.zeros((), weights[0].dtype)
    if node.operator == "Add":
        shift = arguments[0]
        per_channel = (result[1], *[1] * (len(result) - 2))
        if shift.shape not in (per_channel, (1, *per_channel)) or bias.ndim > 1:
            return False
        layer.inputs[2:] = [tape.constant(bias + shift.ravel())]
        return True
    if node.operator != "BatchNormalization" or kernel.dtype != np.float32 or bias.ndim > 1:
        return False
    gamma, beta, mean, variance = (array.astype(np.float64) for array in arguments)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.attributes["epsilon"])
        by_row = layer.operator == "Conv" or layer.attributes.get("transB")
        factor = scale.reshape(-1, *[1] * (kernel.ndim - 1)) if by_row else scale
        layer.inputs[1:] = [
            tape.constant(kernel * factor.astype(np.float32)),
            tape.constant((bias - mean) * scale + beta, np.float32),
        ]
    return True
