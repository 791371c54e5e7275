"""Telling which images were sorted by a release whose state file does not say so."""

from infer_cli.jobs.filing.sorting import Sorter
from infer_cli.jobs.previous_run import PreviousRun
from infer_cli.support.notes import note
from infer_cli.support.text import plural


def runs_that_sorted(previous: PreviousRun, sorter: Sorter, folder: str) -> set[int]:
    """Revision 0 listed no folders. One of its runs sorted if any of its images is in place."""
    runs: set[int] = set()
    absent: list[int] = []
    for entry in previous.entries():
        if entry.result.error or folder in entry.line.get("sorted", ()):
            continue
        if sorter.has(entry.source, entry.result):
            runs.add(entry.run)
        elif entry.source.can_reopen():
            absent.append(entry.run)
    if removed := sum(run in runs for run in absent):
        images = plural(removed, "image")
        note(f"{images} that an earlier run sorted and that left {sorter.folder} are not put back")
    return runs
