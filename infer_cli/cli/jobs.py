"""Turning the options of `classify` and `eval` into a job, and seeing it through."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from infer_cli.cli import console, options
from infer_cli.cli.options import Given
from infer_cli.cli.progress import Progress
from infer_cli.devices import nvidia
from infer_cli.devices.context import Context
from infer_cli.jobs import writers
from infer_cli.jobs.job import Job
from infer_cli.jobs.output import open_output
from infer_cli.runners.runner import Asked, Classifier, Facts
from infer_cli.sources.finder import STDIN, Finder, Source, Sources
from infer_cli.sources.lists import listed_paths
from infer_cli.spec.results import Result

if TYPE_CHECKING:
    from infer_cli.jobs.sorting import Sorter


def choose_format(name: str, given: Given, facts: Facts, few: list[Source]) -> writers.Format:
    if name == "text" and not given["output"] and os.isatty(console.STDOUT):
        return writers.aligned((source.path for source in few), facts.labels, facts.classes or 1)
    top_k = facts.top_k(Asked(given["top_k"]))
    return writers.choose_format(name, top_k, given.get("min_score") is not None)


def results_of(
    job: Job, sources: Sources, everything: Callable[[], Iterable[object]] | None
) -> Generator[tuple[Source, Result], None, None]:
    progress = Progress(job, everything)
    with progress, closing(job.run(sources, progress.around_output)) as batches:
        for done in batches:
            yield from done
    progress.summarize()


def _spread(given: Given) -> Context:
    """Shards take the GPUs in turn, unless one was named."""
    if given["shard"] and (count := nvidia.usable_cards()) > 1:
        card = f"cuda:{(given['shard'][0] - 1) % count}"
        names = (name.strip() for name in (given["device"] or "auto").split(","))
        turns = {"auto": f"{card},cpu", "cuda": card}
        given = given | {"device": ",".join(turns.get(name.lower(), name) for name in names)}
    return options.context_from(given)


def _classifier(given: Given, context: Context) -> Classifier:
    def here() -> Classifier:
        from infer_cli.runners.local import Local
        from infer_cli.spec.spec import Spec

        return Local(Spec(options.graph_from(given), options.choices_from(given)))

    if context.devices[0].kind != "service":
        return here()
    from infer_cli.runners.service import served

    return served(
        context, given["model"], options.key_from(given), options.choices_from(given), here
    )


def run_classify(paths: Sequence[str], given: Given) -> int:
    listing, context = given["files_from"], _spread(given)
    name = writers.format_for(given["output"], given["format"])

    def find() -> Finder:
        listed = listed_paths(listing, "\0" if given["null"] else "\n") if listing else ()
        return Finder(paths, listed, options.selection_from(given))

    def sorter() -> "Sorter":
        from infer_cli.jobs.sorting import Sorter

        return Sorter(given["sort_into"], given["sort_mode"] or "copy", classifier.facts.labels)

    sources = (finder := find()).start()
    with open_output(given["output"], name, given["resume"], given["overwrite"]) as output:
        output.dispensable = bool(given["sort_into"] or given["report"])
        classifier = _classifier(given, context)
        options.check_outputs(given, classifier.facts, paths)
        job = Job(
            classifier,
            context,
            Asked(given["top_k"], given["min_score"], given["batch_size"]),
            finder,
            output,
            partial(choose_format, name, given),
            shard=given["shard"],
            sorter=sorter if given["sort_into"] else None,
            ray=given["ray"],
            key=options.key_from(given) if given["ray"] else None,
            fail_fast=given["fail_fast"],
        )
        once_only = listing and (listing == STDIN or not os.path.isfile(listing))
        with closing(results_of(job, sources, None if once_only else find)) as results:
            if not given["report"]:
                for _ in results:
                    pass
            else:
                from infer_cli.jobs.report import Report

                report = Report(classifier.spec())
                for _, result in _all_of(results, job):
                    report.add(result)
                report.write(given["report"])
    return 1 if job.counts["failed"] else 0


def _all_of(results: Iterable[tuple[Source, Result]], job: Job) -> Iterator[tuple[Source, Result]]:
    """This run's results, or after a resume the whole output's."""
    earlier = job.output.earlier if job.output else None
    yield from (pair for pair in results if not earlier)
    yield from earlier.in_order() if earlier else ()
