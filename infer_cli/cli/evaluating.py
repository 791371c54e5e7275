"""Seeing `eval` through: the known classes, the job, and each summary that was asked for."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from infer_cli.cli import console, jobs, options
from infer_cli.cli.options import Given
from infer_cli.errors import Error
from infer_cli.evaluation import baseline, gates, metrics, summaries, truth
from infer_cli.jobs import writers
from infer_cli.jobs.job import Job
from infer_cli.jobs.output import Output, open_output
from infer_cli.preprocess.builtin import RECIPES
from infer_cli.runners.local import Local
from infer_cli.runners.runner import Asked
from infer_cli.sources.finder import Finder, Source
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support import files


def run_eval(path: str, given: Given) -> int:
    finder = Finder([path], selection=(selection := options.selection_from(given)))
    found = [source for source in finder.start() if source]
    before = baseline.read(given["baseline"], path, found, selection) if given["baseline"] else None
    spec = Spec(options.graph_from(given), options.choices_from(given))
    options.check_outputs(given, Local(spec).facts, [path])
    limits = {name: given[f"min_{name}"] for name in ("top1", "top5")}
    known = _known_classes(path, found, spec, given)
    if known and limits["top5"] is not None and spec.output.meaning == "indices":
        raise Error("--min-top5 needs scores, and this model gives only a class index")
    sources = [*known] if before is None else [*found, *(set(known) - set(found))]
    sources.sort(key=lambda source: os.fsencode(source.relative))
    if given["find_recipe"]:
        return _find_recipe(spec, finder, known, given)

    with ExitStack() as held:
        output, name = None, "text"
        if given["output"]:
            name = writers.format_for(given["output"], given["format"])
            output = held.enter_context(
                open_output(given["output"], name, False, given["overwrite"])
            )
            output.dispensable = True
        results = _classify(spec, finder, sources, given, output, name)
    summary = {
        "model": spec.graph.name,
        "images": len(results),
        "failed": sum(bool(result.error) for result in results.values()),
        **metrics.score([(results[source], index) for source, index in known.items()], spec),
        "baseline": None if before is None else baseline.compare(before, results),
    }
    summary["gates"] = gates.judge(summary, limits, given["max_changed"] or 0)
    summary["passed"] = all(gate["passed"] for gate in summary["gates"])
    _write_files(summary, spec, results, known, given)
    console.out(writers.to_json(summary, 2) + "\n" if given["as_json"] else summaries.text(summary))
    return 3 if not summary["passed"] else 1 if summary["failed"] else 0


def _known_classes(path: str, found: list[Source], spec: Spec, given: Given) -> dict[Source, int]:
    if given["truth"]:
        return truth.from_file(given["truth"], path, found, spec, options.selection_from(given))
    gated = given["min_top1"] is not None or given["min_top5"] is not None
    return truth.from_folders(found, spec, needed=gated or not given["baseline"])


def _classify(
    spec: Spec,
    finder: Finder,
    sources: list[Source],
    given: Given,
    output: Output | None,
    name: str,
) -> dict[Source, Result]:
    asked = Asked(max(5, given["top_k"]), batch_size=given["batch_size"])
    format = partial(jobs.choose_format, name, given)
    job = Job(
        Local(spec), options.context_from(given), asked, finder, output, format, given["top_k"]
    )
    done = jobs.results_of(job, iter(sources), lambda: sources)
    return {source._replace(stamp=None): result for source, result in done}


def _write_files(
    summary: Given,
    spec: Spec,
    results: dict[Source, Result],
    known: dict[Source, int],
    given: Given,
) -> None:
    for option, render in (("junit", summaries.junit), ("summary", summaries.markdown)):
        if path := given[option]:
            # GitHub's job summary is one file that a step's commands all add to.
            shared = str(path) == os.environ.get("GITHUB_STEP_SUMMARY") and path.is_file()
            before = Path(path).read_bytes() if shared else b""
            with files.replacing(path) as file:
                file.write(before + render(summary).encode())
    if given["report"]:
        from infer_cli.jobs.report import Report

        report = Report(spec)
        for source, result in results.items():
            report.add(result, known.get(source))
        report.write(given["report"], summary)


def _find_recipe(spec: Spec, finder: Finder, known: dict[Source, int], given: Given) -> int:
    candidates = {} if spec.recipe.origin.startswith("built-in") else {spec.recipe.origin: spec}
    candidates |= {name: Spec(spec.graph, spec.choices._replace(recipe=name)) for name in RECIPES}
    ranking, failed = [], False
    for name, each in candidates.items():
        results = _classify(each, finder, [*known], given, None, "text")
        failed |= any(result.error for result in results.values())
        pairs = [(results[source], index) for source, index in known.items()]
        scores = metrics.score(pairs, each)
        row = {key: scores[key] for key in ("top1", "top1_interval", "top5")}
        ranking.append({"recipe": name, **row, "true_class_score": metrics.true_class_score(pairs)})
    ranking.sort(key=lambda row: (-row["top1"], -(row["top5"] or 0), -row["true_class_score"]))
    found = {"model": spec.graph.name, "images": len(known), "ranking": ranking}
    console.out(writers.to_json(found, 2) + "\n" if given["as_json"] else summaries.ranking(found))
    return int(failed)
