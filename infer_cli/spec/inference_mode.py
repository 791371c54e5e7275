"""Making sure that a graph gives an image the same scores every time."""

from dataclasses import replace
from functools import cache as once

from infer_cli.formats.caching import read_summary
from infer_cli.formats.graph import Graph
from infer_cli.support import cache
from infer_cli.support.notes import note

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
_RANDOM |= {"RandomUniform", "RandomUniformLike"}


def note_training_mode(graph: Graph) -> None:
    if layers := graph.summary["training_layers"]:
        exported = f"{graph.name} was exported in training mode ({', '.join(layers)})"
        note(f"{exported}, and is run in inference mode")
    if random := _RANDOM.intersection(graph.summary["operators"]):
        draws = f"{graph.name} draws random numbers ({', '.join(sorted(random))})"
        note(f"{draws}, so its scores vary; if it was exported in training mode, export it again")


def in_inference_mode(graph: Graph) -> Graph:
    """Return the graph itself, or a copy if it has layers in training mode."""
    if not graph.summary["training_layers"]:
        return graph

    @once
    def edited() -> bytes:
        from infer_cli.formats.training_mode import to_inference_mode

        to_inference_mode(model := graph.to_onnx(), graph.name)
        return bytes(model.SerializeToString())

    digest = cache.digest(graph.digest, "inference mode")
    summary = {**graph.summary, **read_summary(edited(), graph.name)}
    return replace(graph, digest=digest, summary=summary, onnx_source=edited)
