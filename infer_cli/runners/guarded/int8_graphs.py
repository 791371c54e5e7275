"""The int8 graphs that quick stages run: those that `--fast` makes, and those in model files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from infer_cli.errors import ModelError
from infer_cli.formats import onnx_loader
from infer_cli.formats.graph import Graph
from infer_cli.spec.families import stored
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.support.cpus import cpu_flags

_FILE = "int8.onnx"
_INTEGER_OPERATORS = ("QuantizeLinear", "QLinear", "QGemm", "Integer")


def is_guarded(graph: Graph) -> bool:
    """Whether `optimize` made the graph, with both an int8 and a float network inside."""
    facts = stored.optimization(graph)
    return bool(facts and facts["guarded"] and "If" in graph.summary["operators"])


def is_only_int8(graph: Graph) -> bool:
    """Whether a graph computes in integers, and has no float network to fall back on."""
    names = (name for name in graph.summary["operators"] if name != "DequantizeLinear")
    has_integers = any(part in name for name in names for part in _INTEGER_OPERATORS)
    return has_integers and not is_guarded(graph)


def part_of(graph: Graph, int8: bool) -> Graph:
    """Return one of the two networks of a guarded graph."""

    @once
    def serialized() -> bytes:
        from infer_cli.precision.unguarding import keep_float, keep_int8

        model = graph.to_onnx()
        try:
            (keep_int8 if int8 else keep_float)(model)
        except StopIteration:
            message = f"{graph.name} has been edited since optimize made it"
            raise ModelError(message, hint="use --device cpu") from None
        return bytes(model.SerializeToString())

    return replace(graph, digest=cache.digest(graph.digest, str(int8)), onnx_source=serialized)


def cached(spec: Spec, device: str) -> Graph | None:
    """Return the int8 graph that is at hand without quantising, if any."""
    if is_guarded(spec.graph):
        return part_of(spec.graph, int8=True)
    entry = None if spec.graph.secret else cache.find(_key(spec, device))
    return onnx_loader.load(spec.graph.name, entry / _FILE, None) if entry else None


def quantize(spec: Spec, samples: Sequence[Array], device: str, threads: int) -> Graph:
    """Quantise the model, and put the result in the cache in place of any earlier one."""
    from threadpoolctl import threadpool_limits

    from infer_cli.precision import fast

    with threadpool_limits(1, "blas"):  # It has its own threads, and NumPy's would fight them.
        data = fast.quantize(spec, samples, device, threads).SerializeToString()

    def write(folder: Path) -> None:
        (folder / _FILE).write_bytes(data)

    if not spec.graph.secret:
        cache.store(_key(spec, device), write, replace=True)
    return cached(spec, device) or onnx_loader.from_memory(spec.graph.name, data)


def _key(spec: Spec, device: str) -> str:
    parts = [spec.recipe.tables(), spec.output.tensor.name, device.lower(), cpu_flags()]
    return cache.key(spec.graph.digest, "int8", json.dumps(parts))
