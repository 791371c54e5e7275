"""What the MindSpore generators share: seeding, exporting and running a network."""

import mindspore as ms
import numpy as np

ms.set_context(mode=ms.GRAPH_MODE)


def seed_weights(net, rng, gain=1.5):
    """Give the parameters values that keep the signal alive, so that a wrong layer shows."""
    for name, parameter in net.parameters_and_names():
        shape, kind = parameter.shape, name.rpartition(".")[2]
        if parameter.dtype != ms.float32 or not (parameter.requires_grad or "moving" in kind):
            continue
        if kind in ("gamma", "moving_variance"):
            value = rng.uniform(0.6, 1.2, shape) + (kind == "moving_variance") * 0.4
        elif len(shape) > 1:
            value = rng.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape)
        else:
            value = rng.normal(0, 0.1, shape)
        parameter.set_data(ms.Tensor(value.astype(np.float32)))


def export(net, inputs, path, dynamic=None, equivalent=None):
    """Write PATH.mindir, and PATH.npz with the inputs and what MindSpore makes of them."""
    net.set_train(False)
    tensors = [ms.Tensor(array) for array in inputs]
    outputs = equivalent(*inputs) if equivalent else net(*tensors)
    outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
    outputs = [y.asnumpy() if isinstance(y, ms.Tensor) else y for y in outputs]
    if dynamic:
        tensors = [ms.Tensor(shape=dynamic, dtype=tensors[0].dtype)]
    ms.export(net, *tensors, file_name=str(path), file_format="MINDIR")
    np.savez_compressed(
        f"{path}.npz",
        **{f"input_{n}": array for n, array in enumerate(inputs)},
        **{f"output_{n}": output for n, output in enumerate(outputs)},
    )
