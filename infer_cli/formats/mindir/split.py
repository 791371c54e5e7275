"""Exports whose weights are in a NAME_variables folder beside NAME_graph.mindir."""

from pathlib import Path

from infer_cli.errors import ModelError
from infer_cli.formats.external_data import weights_files

UNLISTED = "*"
"""Stands for the locations in a graph from MindSpore 1.3, which does not name its weight files."""


def variables_folder(graph_name: str) -> str:
    return f"{Path(graph_name).stem.removesuffix('_graph')}_variables"


def variable_files(graph: Path, locations: list[str]) -> list[Path]:
    """Return the weight files of an export, given what `MindIR.locations` returned."""
    if locations != [UNLISTED]:
        return weights_files(graph, locations)
    folder = graph.with_name(variables_folder(graph.name))
    if not (files := sorted(path for path in folder.glob("data_*") if path.is_file())):
        message = f"{graph} keeps its weights in {folder}, which is missing or empty"
        hint = f"copy {folder.name} along with the model, and keep its name"
        raise ModelError(message, hint=hint)
    return files
