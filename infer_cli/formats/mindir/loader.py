"""Loading a plain or split MindIR export. On a warm run the file is hashed but not parsed."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.graph import Graph
from infer_cli.formats.mindir.split import variable_files
from infer_cli.support import cache

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft
    from infer_cli.formats.mindir.reader import MindIR


def load(name: str, path: Path, key: bytes | None) -> Graph:
    files = ModelFiles()
    main_digest = files.add([path])

    @functools.cache
    def parse() -> "MindIR":
        from infer_cli.formats.mindir.reader import MindIR

        files.check_unchanged()
        return MindIR(path)

    def to_draft() -> "Draft":
        from infer_cli.formats.mindir.convert import convert

        mindir = parse()
        parse.cache_clear()  # Converting takes the weights out of the parsed file.
        return convert(mindir)

    locations = cache.memo(cache.key(main_digest, "file"), lambda: parse().locations())
    digest = cache.digest(main_digest, files.add(variable_files(path, locations)))
    graph = converted_graph(name, "mindir", files, digest, to_draft)
    parse.cache_clear()
    return graph
