"""Merging nodes into the Conv, Gemm or MaxPool next to them.

`fold_layers` is for converted graphs, and its result is standard ONNX:

    Conv(Pad(x, 0), w)         = Conv(x, w), with larger pads
    MaxPool(Pad(x, 0))         = MaxPool(x), with larger pads, when x >= 0
    Conv(x, w) + b             = Conv(x, w, b), and the same for Gemm
    BatchNormalization(Conv(x, w, b), g, beta, mean, var)
                               = Conv(x, w * s, (b - mean) * s + beta), s = g / sqrt(var + eps)

`fuse_convolutions` is for the devices that run a graph node by node, and only they read its result:

    Conv(x, w, b) + r          = Conv(x, w, b, r)
    f<a>(Conv(x, w, b, r), c)  = Conv<activation="f", activation_a>(x, w, b, r, c)
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from onnx import NodeProto

from infer_cli.formats.onnx_file import subgraphs
from infer_cli.formats.rewriting import attributes, needed, set_attribute, set_nodes, walk
from infer_cli.formats.tape import Tape
from infer_cli.support.arrays import Array

Producers = dict[str, NodeProto]  # The node that computes each value.


def _merged(
    nodes: Iterable[NodeProto], absorb: Callable[[NodeProto, Producers], NodeProto | None]
) -> list[NodeProto]:
    """Drop each node for which `absorb` returns an earlier node that now does its work too."""
    producers: Producers = {}
    kept: dict[int, NodeProto] = {}
    for node in nodes:
        target = absorb(node, producers) or node
        if target is not node:
            target.output[:] = node.output
            if sum(name in producers for name in node.input) > 1:
                del kept[id(target)]  # It moves to the end, to wait for the node's other input.
        kept[id(target)] = target
        producers |= dict.fromkeys(node.output, target)
    return list(kept.values())


def _use_counts(nodes: list[NodeProto], outputs: list[str]) -> Counter[str]:
    uses = Counter(outputs)
    for node in walk(nodes):
        uses.update([*node.input, *(v.name for graph in subgraphs(node) for v in graph.output)])
    return uses


def fold_layers(tape: Tape, outputs: list[str]) -> list[NodeProto]:
    """Return the nodes that `outputs` need, with padding, biases and batch norms folded in."""
    nodes = needed(tape.nodes, outputs)
    uses = _use_counts(nodes, outputs)

    def absorb(node: NodeProto, producers: Producers) -> NodeProto | None:
        for branch in subgraphs(node):
            set_nodes(branch, needed(_merged(branch.node, absorb), [v.name for v in branch.output]))
        before = producers.get(node.input[0]) if node.input else None
        if before and before.op_type == "Pad":
            _absorb_padding(tape, before, node, producers.get(before.input[0]))
        elif before and uses[node.input[0]] == 1 and (weights := _folded(tape, before, node)):
            replaced = slice(3 - len(weights), None)
            for name in before.input[replaced]:  # Free these now, to keep one copy in memory.
                uses[name] -= 1
                if uses[name] <= 0:
                    del tape.values[name]
            before.input[replaced] = tape.record(map(tape.constant, weights))
            return before
        return None

    return needed(_merged(nodes, absorb), outputs)


def _constants(tape: Tape, names: Sequence[str]) -> list[Array] | None:
    """Return the values of `names` if all of them are constants."""
    arrays = [array for name in names if name and (array := tape.values[name].constant) is not None]
    return arrays if len(arrays) == len(names) else None


def _absorb_padding(
    tape: Tape, pad: NodeProto, node: NodeProto, before_pad: NodeProto | None
) -> None:
    """Have a Conv or MaxPool pad its own input, where that gives the same result as `pad`."""
    operands, settings = _constants(tape, pad.input[1:]), attributes(node)
    if node.op_type not in ("Conv", "MaxPool") or not operands or "auto_pad" in settings:
        return
    amounts = operands[0].reshape(2, -1)
    is_zeros = attributes(pad).get("mode", "constant") == "constant" and not np.any(operands[1:])
    if not is_zeros or amounts[:, :2].any() or amounts.min() < 0:
        return
    pads = amounts[:, 2:].ravel() + settings.get("pads", 0)
    if node.op_type == "MaxPool":
        fits = (pads.reshape(2, -1) < settings["kernel_shape"]).all()
        plain = len(node.output) == 1 and not settings.get("ceil_mode")
        if not (fits and plain and before_pad and before_pad.op_type == "Relu"):
            # onnxruntime 1.24 fuses these even so, wrongly, unless the zero is a negative one.
            pad.input[2:] = tape.record([tape.constant(-0.0, tape.values[pad.output[0]].dtype)])
            return
    node.input[0] = pad.input[0]
    set_attribute(node, "pads", pads.tolist())


def _folded(tape: Tape, layer: NodeProto, node: NodeProto) -> list[Array] | None:
    """Return the new bias, or kernel and bias, with which `layer` does the work of `node` too."""
    if layer.op_type not in ("Conv", "Gemm") or {"alpha", "beta"} & set(attributes(layer)):
        return None
    weights, operands = _constants(tape, layer.input[1:]), _constants(tape, node.input[1:])
    shape = tape.values[layer.output[0]].shape
    if not weights or not operands or shape is None:
        return None
    kernel, bias = weights[0], weights[1] if len(weights) > 1 else np.zeros((), weights[0].dtype)
    if node.op_type == "Add":
        per_channel = (shape[1], *[1] * (len(shape) - 2))
        fits = operands[0].shape in (per_channel, (1, *per_channel)) and bias.ndim <= 1
        return [bias + operands[0].ravel()] if fits else None
    if node.op_type != "BatchNormalization" or kernel.dtype != np.float32 or bias.ndim > 1:
        return None
    gamma, beta, mean, variance = (array.astype(np.float64) for array in operands)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + tape.values[node.output[0]].epsilon)
        by_row = layer.op_type == "Conv" or attributes(layer).get("transB")
        factor = scale.reshape(-1, *[1] * (kernel.ndim - 1)) if by_row else scale
        return [kernel * factor.astype(np.float32), ((bias - mean) * scale + beta).astype("f4")]


def fuse_convolutions(
    nodes: list[NodeProto],
    outputs: list[str],
    constants: dict[str, Array],
    varying: Collection[str],
    activations: Collection[str],
) -> list[NodeProto]:
    """Merge residual Adds and `activations` into each Conv whose result is among the `varying`."""
    uses = _use_counts(nodes, outputs)

    def absorb(node: NodeProto, producers: Producers) -> NodeProto | None:
        convs = [
            conv
            for name in node.input
            if uses[name] == 1 and name in varying and (conv := producers.get(name))
            if conv.op_type == "Conv" and "activation" not in attributes(conv)
        ]
        if node.op_type == "Add" and all(name in varying for name in node.input):
            convs = [conv for conv in convs if len(conv.input) < 4]
            return _add_residual(node, convs, constants) if convs else None
        bounds = node.input[1:]
        is_fixed = all(name in constants for name in bounds if name)
        if not (convs and node.op_type in activations and is_fixed):
            return None
        set_attribute(convs[0], "activation", node.op_type)
        for name, value in attributes(node).items():
            set_attribute(convs[0], f"activation_{name}", value)
        convs[0].input[:] = [*[*convs[0].input, "", ""][:4], *bounds]
        return convs[0]

    return _merged(nodes, absorb)


def _add_residual(add: NodeProto, convs: list[NodeProto], constants: dict[str, Array]) -> NodeProto:
    """Give the first of the `convs` that `add` reads the other operand as its fourth input."""
    biases = [constants[name] for conv in convs for name in conv.input[2:] if name in constants]
    conv = convs[0]
    if len(biases) == 2 and biases[0].shape == biases[1].shape:
        # One bias does for both, which saves a pass on devices that add it separately.
        conv.input[2] = f"{add.output[0]}/bias"
        constants[conv.input[2]] = biases[0] + biases[1]
        del convs[1].input[2:]
    residual = next(name for name in add.input if name != conv.output[0])
    conv.input[:] = [*[*conv.input, ""][:3], residual]
    return conv
