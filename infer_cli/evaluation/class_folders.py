"""The name of the folder that gives an image its class."""

from collections.abc import Callable, Sequence

from infer_cli.sources.source import Source


def class_folders(
    sources: Sequence[Source], is_class: Callable[[str], object]
) -> dict[Source, str]:
    """Return the top folder of each image that lies in one.

    An archive that was made of a folder has that around everything. It is looked into, if it
    holds nothing but further folders and is not itself a class.
    """
    paths = {s: (s.key if s.inner is None else s.inner).lstrip("/").split("/") for s in sources}
    packed = [parts for source, parts in paths.items() if source.inner]
    while packed and all(len(parts) > 2 and parts[0] == packed[0][0] for parts in packed):
        if is_class(packed[0][0]):
            break
        for parts in packed:
            del parts[0]
    return {source: parts[0] for source, parts in paths.items() if len(parts) > 1}
