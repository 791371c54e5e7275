"""Sorting the images that earlier runs of a job classified, each of them only once.

An input's line in the state file lists the folders that it was sorted into. So an image that the
user has since moved or deleted does not come back.
"""

from collections.abc import Iterator

from infer_cli.jobs.previous_run import Entry, PreviousRun
from infer_cli.jobs.sorting import Sorter
from infer_cli.jobs.state import Line
from infer_cli.support.notes import note
from infer_cli.support.text import plural


def sort_earlier_results(previous: PreviousRun, sorter: Sorter, folder: str) -> Iterator[Line]:
    """Sort what has not been sorted into `folder`, and yield a new line for each such input."""

    def unsorted() -> Iterator[Entry]:
        entries = (entry for entry in previous.entries() if not entry.result.error)
        return (entry for entry in entries if folder not in entry.line.get("sorted", ()))

    # Revision 0 listed no folders. One of its runs sorted if any of its images is in place.
    runs_that_sorted = set()
    for source, result, _, run in unsorted() if previous.revision == 0 else ():
        if run not in runs_that_sorted and sorter.has(source, result):
            runs_that_sorted.add(run)
    removed = 0
    for source, result, line, run in unsorted():
        if run in runs_that_sorted:
            removed += source.can_reopen() and not sorter.has(source, result)
        elif not sorter.place(source, result, trust_version=True):
            continue
        line.pop("was", None)
        yield line | {"sorted": [*line.get("sorted", ()), folder]}
    if removed:
        images = plural(removed, "image")
        note(f"{images} that an earlier run sorted and that left {sorter.folder} are not put back")
