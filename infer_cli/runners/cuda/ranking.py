"""Finding the best classes on the card, so that only they are copied back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from infer_cli.devices.cuda import warming
from infer_cli.spec.heads.monotonic import MonotonicHead, TopOutputs
from infer_cli.spec.results import Answer
from infer_cli.spec.spec import Spec


def rank_rows(rows: Tensor, spec: Spec, top_k: int) -> Sequence[Answer]:
    """`rows` has the outputs for each image. A head that needs them all gets them all."""
    values = spec.output.dequantized(rows.double())
    if isinstance(spec.head, MonotonicHead):
        return spec.head.rank_top(_largest(values, top_k), spec.labels)
    return spec.head.rank(values.cpu().numpy(), top_k, spec.labels)


def warm_up(spec: Spec, top_k: int, device: torch.device) -> None:
    """Have the kernels for this loaded while the model starts, or the first batch would wait."""
    if isinstance(spec.head, MonotonicHead):
        shape = 2, spec.classes or top_k
        warming.start(lambda: _largest(torch.zeros(shape, device=device).double(), top_k))


def _largest(values: Tensor, top_k: int) -> TopOutputs:
    if top_k == 1:
        best, indices = values.max(1, keepdim=True)
    else:
        best, indices = (x[:, :top_k] for x in values.sort(dim=1, descending=True, stable=True))
    columns = [indices.double(), best, values.amax(1, True), values.logsumexp(1, True)]
    table, k = torch.cat(columns, 1).cpu().numpy(), best.shape[1]
    return TopOutputs(table[:, :k], table[:, k:-2], table[:, -2:-1], table[:, -1:])
