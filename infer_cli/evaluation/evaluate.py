"""`eval`, from start to finish. docs/formats.md gives the keys of its summaries."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from infer_cli.errors import Error
from infer_cli.evaluation import baseline, curves, gates, metrics, numbering, summaries, truth
from infer_cli.evaluation.average_precision import ScoreTable
from infer_cli.evaluation.changes import Comparison
from infer_cli.evaluation.lone_scores import by_side
from infer_cli.evaluation.options import EvalOptions
from infer_cli.evaluation.recipe_search import RecipeSearch
from infer_cli.evaluation.rounding import rounded_otherwise
from infer_cli.evaluation.summaries import Summary
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.destinations import check_destinations
from infer_cli.jobs.job import Job, Results
from infer_cli.jobs.options import JobOptions
from infer_cli.sources.finder import Finder, without_failed_listings
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.spec.heads.thresholded import MultiLabel
from infer_cli.spec.results import Result, ScoredResult
from infer_cli.spec.thresholds import as_judged, with_sides, with_threshold
from infer_cli.support import files
from infer_cli.support.notes import note
from infer_cli.support.text import plural

_MOST_CHANGES_IN_REPORT = 200


class Evaluation:
    """The constructor finds the images and their true classes, and refuses what cannot work.

    The classifier has to give runners-up. `run_job` runs each job, perhaps with a
    progress bar.
    """

    def __init__(
        self,
        paths: Sequence[str],
        selection: Selection,
        classifier: Classifier,
        options: EvalOptions,
        job: JobOptions,
        run_job: Callable[[Job], Results] = Job.run,
    ) -> None:
        self._classifier, self._run_job = classifier, run_job
        self._options, self._job = options, job
        self._finder = Finder(paths, selection)
        self._finder.require_every_input()
        self._found, path = [source for source in self._finder.start() if source], self._finder.root
        sources = without_failed_listings(self._found)
        spec, encoding = classifier.spec, classifier.model_options.encoding
        outputs = (job.output, job.report, options.junit, options.summary, options.save_recipe)
        inputs = [*filter(None, (options.truth, options.baseline)), *spec.files]
        inputs += classifier.model_options.files
        check_destinations([*filter(None, outputs)], [*paths, *inputs])
        judged, records = with_sides(spec), {}
        if options.baseline:
            records = baseline.read(options.baseline, path, sources, selection, encoding)
            baseline.require_its_threshold(records, options.baseline, spec)
        if options.truth:
            self._truth = truth.from_file(options.truth, path, sources, judged, selection, encoding)
        elif any(source.known_classes is not None for source in sources):
            self._truth = truth.from_stored_classes(sources, judged, options.needs_truth)
        else:
            self._truth = truth.from_folders(sources, judged, options.needs_truth, records)
        if not spec.is_multi_label and any(len(x) != 1 for x in self._truth.classes.values()):
            classifier.use_spec(spec := with_threshold(spec))
            several = "some images have several labels or none"
            note(f"{several}, so the answers are those of --threshold {spec.threshold:g}")
        self._spec, self._as_judged = with_sides(spec), as_judged(spec)
        """What the answers are judged as. A lone score counts by the side that it is on."""
        self._comparison = None
        if options.baseline:
            self._comparison = Comparison(by_side(records, options.baseline, spec), self._spec)
        self._refuse_gates_without_a_measure()
        self.any_failed = False

    def run(self) -> Summary:
        """Classify the images, judge the gates, write any files, and return the summary."""
        options, spec = self._options, self._spec
        results, precisions = self._classify_all()
        pairs = [(results[source], true) for source, true in self._truth.classes.items()]
        summary: dict[str, Any] = {
            "model": spec.graph.name,
            "images": len(results),
            "failed": sum(bool(result.error) for result in results.values()),
            "threshold": spec.threshold,
            **metrics.accuracy(pairs, spec),
            "mean_average_precision": fmean(precisions.values()) if precisions else None,
            **curves.two_classes(pairs, spec),
            **metrics.by_class(pairs, spec),
            **metrics.confusions(pairs, spec),
            **curves.confidence(pairs, spec),
            "baseline": self._comparison and self._changes(self._comparison, results),
        }
        for entry in summary["classes"] if spec.is_multi_label else ():
            entry["average_precision"] = precisions.get(entry["index"])
        summary["gates"] = gates.judge(summary, options)
        summary["passed"] = all(gate["passed"] for gate in summary["gates"])
        if options.junit:
            _write(options.junit, summaries.junit(summary))
        if options.summary:
            _write(options.summary, summaries.markdown(summary))
        if self._job.report:
            self._write_report(self._job.report, results, summary)
        return summary

    def rank_recipes(self) -> Summary:
        """Score recipes, return them best first, and save the best if that is asked for."""
        base = self._classifier
        results = dict(self._results_of(self._job_for([*self._truth.classes], JobOptions())))
        self._check_numbering({s: self._as_judged(result) for s, result in results.items()})
        trials = RecipeSearch(base, self._truth.classes, results, self._run_job).ranking()
        if path := self._options.save_recipe:
            _write(path, trials[0].recipe.to_toml())
        ranking = [trial.row for trial in trials]
        return {"model": base.spec.graph.name, "images": len(results), "ranking": ranking}

    def _refuse_gates_without_a_measure(self) -> None:
        options, known = self._options, self._truth.classes
        if known and options.min_top5 is not None and self._spec.output.meaning == "indices":
            raise Error("--min-top5 needs scores, and this model gives only a class index")
        if options.min_recall is not None and not any(known.values()):
            raise Error("--min-recall needs an image that has a class")
        records = self._comparison.records if self._comparison else {}
        if options.max_drop is not None and not any(source.key in records for source in known):
            raise Error("--max-drop needs images that have a known class and are in the baseline")

    def _classify_all(self) -> tuple[dict[Source, Result], dict[int, float]]:
        """Return the results as they are judged, and for a multi-label model each label's AP."""
        known, spec, table = self._truth.classes, self._classifier.spec, None
        if known and isinstance(spec.head, MultiLabel):
            self._classifier.use_spec(replace(spec, head=replace(spec.head, keeps_scores=True)))
            table = ScoreTable(known)
        has_baseline = bool(self._options.baseline)
        sources = [s for s in self._found if has_baseline or s in known or s.is_failed_listing]
        sources += _by_key(known.keys() - sources)
        if all(source.inner is None for source in sources):  # An archive reads best in its order.
            sources = _by_key(sources)
        options = self._job._replace(report=None, must_finish=True)
        options = options._replace(known=self._known(), known_labels=self._spec.labels.names)
        job = self._job_for(sources, options)
        results = {}
        for source, result in self._results_of(job):
            if table:
                table.add(source, result.scores if isinstance(result, ScoredResult) else None)
                result = (
                    replace(result, scores=None) if isinstance(result, ScoredResult) else result
                )
            results[source] = result
        judged = {source: self._as_judged(result) for source, result in results.items()}
        if self._check_numbering(judged) and options.output and options.output.is_file():
            job.writer.known = self._known()
            records = (job.writer.record(job.as_recorded(result)) for result in results.values())
            with files.replacing(options.output) as file:
                job.writer.assemble(
                    map(str.encode, filter(None, [job.writer.header(), *records])), file
                )
        return judged, table.average_precisions() if table else {}

    def _job_for(self, sources: list[Source], options: JobOptions) -> Job:
        return Job(self._classifier, sources, options._replace(may_approximate=False), self._finder)

    def _results_of(self, job: Job) -> Results:
        yield from self._run_job(job)
        self.any_failed |= bool(job.counts["failed"])

    def _known(self) -> dict[str, metrics.Classes] | None:
        return {source.name: true for source, true in self._truth.classes.items()} or None

    def _check_numbering(self, results: dict[Source, Result]) -> bool:
        """Return whether the true classes had to be renumbered."""
        written = self._truth
        if not written.is_numbered or self._spec.is_multi_label:
            return False
        if (classes := numbering.checked(written.classes, results, self._spec)) is written.classes:
            return False
        missing = {key: (index + 1,) for key, (index,) in written.missing.items()}
        self._truth = written._replace(classes=classes, missing=missing)
        return True

    def _changes(self, comparison: Comparison, results: dict[Source, Result]) -> Summary:
        if rounded := rounded_otherwise(comparison, results, self._classifier, self._as_judged):
            calls = f"{plural(len(rounded), 'close call')} in the baseline"
            note(f"not counted as changed: {calls} that its precision decides the same way again")
        return comparison.summary(results | rounded, self._truth.by_key())

    def _write_report(self, path: Path, results: dict[Source, Result], summary: Summary) -> None:
        from infer_cli.jobs.report.page import Report

        report = Report(self._spec)
        for source, result in results.items():
            report.add(result, source, source.version(), self._truth.classes.get(source))
        tables = summaries.tables(summary, _MOST_CHANGES_IN_REPORT, with_drawn=False)
        drawn = {key: summary[key] for key in ("calibration", "coverage")}
        report.write(path, summaries.headline(summary), tables, drawn)


def _by_key(sources: Iterable[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: os.fsencode(source.key))


def _write(path: Path, text: str) -> None:
    # GitHub's job summary is one file that all the commands of a step add to.
    is_shared = str(path) == os.environ.get("GITHUB_STEP_SUMMARY") and path.is_file()
    before = path.read_bytes() if is_shared else b""
    with files.replacing(path) as file:
        file.write(before + text.encode())
