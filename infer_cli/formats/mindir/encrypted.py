"""Loading an encrypted MindIR export, which is converted in memory and never cached."""

from pathlib import Path

from infer_cli.formats.caching import ModelFiles, read_summary
from infer_cli.formats.graph import Graph
from infer_cli.formats.mindir.convert import convert
from infer_cli.formats.mindir.reader import MindIR
from infer_cli.formats.mindir.split import variable_files


def load(name: str, path: Path, key: bytes | None) -> Graph:
    mindir = MindIR(path, key)
    files = (path, *variable_files(path, mindir.locations()))
    data = convert(mindir).serialized()
    digest, summary = ModelFiles().add(files), read_summary(data, name)
    return Graph(name, "mindir", digest, summary, lambda: data, files, secret=True)
