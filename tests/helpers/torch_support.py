"""Small networks from timm, torchvision and transformers, which also give the expected logits.

The libraries take seconds to import, so that is left until a test needs them.
"""

import json
from functools import cache
from importlib.metadata import version

import numpy as np
from common import on_path
from model_folders import lay_out

import infer_cli as ic
from infer_cli.models.exporting import worker

# torchvision's usual build cannot load its operators beside PyTorch's build for the CPU, and then
# fails to import. timm imports it, and calls none of them.
DECLARE_OPERATORS = """
import torch
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
"""


def builds_differ():
    return version("torch").endswith("+cpu") and not version("torchvision").endswith("+cpu")


@cache
def import_libraries():
    if builds_differ():
        exec(DECLARE_OPERATORS)
    import timm  # noqa: F401
    import torch

    torch.set_num_threads(1)  # More would only spin, on networks this small.


def export_environment(folder):
    """Return the environment in which a real export subprocess can import timm."""
    if not builds_differ():
        return {}
    code = f"import sys\nif {worker.__name__!r} in str(sys.orig_argv): exec({DECLARE_OPERATORS!r})"
    return on_path(lay_out(folder, {"sitecustomize.py": code}))


def run_in_process(request):
    return 0, worker.REPLY_MARK + json.dumps(worker.answer(**json.loads(request)))


def seeded(network, seed=0):
    """Fresh networks have zeros and ones that would hide a weight which was not loaded."""
    import torch

    torch.manual_seed(seed)
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.7, 1.3)
        else:
            tensor.normal_(0, 0.1)
    return network.eval()


def timm_network(name, seed=0, **arguments):
    import_libraries()
    import timm

    return seeded(timm.create_model(name, **{"num_classes": 5} | arguments), seed)


def assert_same_logits(graph, network, batch=3):
    """Compare on noise. Where the graph takes any size, that is 64 x 64."""
    import torch

    shape = [batch, *(size or 64 for size in graph.inputs[0].shape[1:])]
    images = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    with torch.no_grad():
        outputs = network(torch.tensor(images))
    expected = getattr(outputs, "logits", outputs).numpy()
    with ic.Model.build(graph, ic.Context("cpu", threads=1)) as model:
        (logits,) = model.predict([images])
    assert logits.shape == expected.shape
    np.testing.assert_allclose(logits, expected, 0, 1e-4 * np.abs(expected).max())
