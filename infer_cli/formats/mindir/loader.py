"""Loading a plain or split MindIR export. On a warm run the file is hashed but not parsed."""

from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.graph import Graph
from infer_cli.formats.mindir.split import variable_files
from infer_cli.support import cache

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft


def load(name: str, path: Path, key: bytes | None) -> Graph:
    files = ModelFiles()
    main_digest = files.add([path])

    def read_locations() -> list[str]:
        from infer_cli.formats.mindir.reader import MindIR

        files.check_unchanged()
        return MindIR(path).locations()

    def to_draft() -> "Draft":
        from infer_cli.formats.mindir import convert, reader

        return convert.convert(reader.MindIR(path))

    weights = variable_files(path, cache.memo(cache.key(main_digest, "file"), read_locations))
    digest = cache.digest(main_digest, files.add(weights))
    return converted_graph(name, "mindir", files, digest, to_draft)
