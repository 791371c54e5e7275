"""`eval`, from start to finish. docs/formats.md gives the keys of its summaries."""

import os
from collections.abc import Callable
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.evaluation import baseline, metrics, numbering, summaries, truth
from infer_cli.evaluation.options import EvalOptions
from infer_cli.evaluation.recipe_search import RecipeSearch
from infer_cli.evaluation.rounding import rounded_otherwise
from infer_cli.evaluation.summaries import Summary
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.destinations import check_destinations
from infer_cli.jobs.job import Job, Results
from infer_cli.jobs.options import JobOptions
from infer_cli.sources.finder import Finder
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.spec.results import Result
from infer_cli.support import files
from infer_cli.support.notes import note
from infer_cli.support.text import plural

_MOST_CHANGES_IN_REPORT = 200


class Evaluation:
    """The constructor finds the images and their true classes, and refuses what cannot work.

    The classifier has to give at least five classes. `run_job` runs each job, perhaps with a
    progress bar.
    """

    def __init__(
        self,
        path: str,
        selection: Selection,
        classifier: Classifier,
        options: EvalOptions,
        job: JobOptions,
        run_job: Callable[[Job], Results] = Job.run,
    ) -> None:
        self._classifier, self._run_job = classifier, run_job
        self._options, self._job = options, job
        self._finder = Finder([path], selection)
        self._sources = sources = [source for source in self._finder.start() if source]
        self._baseline, encoding = None, classifier.model_options.encoding
        if options.baseline:
            self._baseline = baseline.read(options.baseline, path, sources, selection, encoding)
        spec = classifier.spec
        outputs = (job.output, job.report, options.junit, options.summary, options.save_recipe)
        inputs = [*filter(None, (options.truth, options.baseline)), *spec.files]
        inputs += classifier.model_options.files
        check_destinations([*filter(None, outputs)], [path, *inputs])
        if options.truth:
            known = truth.from_file(options.truth, path, sources, spec, selection, encoding)
        else:
            gated = options.min_top1 is not None or options.min_top5 is not None
            known = truth.from_folders(sources, spec, needed=gated or not options.baseline)
        self._truth, self._is_numbered = known
        if self._truth and options.min_top5 is not None and spec.output.meaning == "indices":
            raise Error("--min-top5 needs scores, and this model gives only a class index")
        self.any_failed = False

    def run(self) -> Summary:
        """Classify the images, judge the gates, write any files, and return the summary."""
        options, spec = self._options, self._classifier.spec
        sources = {*self._truth, *self._sources} if options.baseline else self._truth
        in_order = sorted(sources, key=lambda source: os.fsencode(source.key))
        job = self._job._replace(report=None, must_finish=True)
        results = self._classify(self._classifier, in_order, job)
        if self._is_numbered:
            self._truth = numbering.checked(self._truth, results, spec)
        summary = {
            "model": spec.graph.name,
            "images": len(results),
            "failed": sum(bool(result.error) for result in results.values()),
            **metrics.score(self._with_truth(results), spec),
            "baseline": None,
        }
        if self._baseline is not None:
            if rounded := rounded_otherwise(self._baseline, results, self._classifier):
                calls = f"{plural(len(rounded), 'close call')} in the baseline"
                note(
                    f"not counted as changed: {calls} that low precision decides the same way again"
                )
            summary["baseline"] = baseline.compare(self._baseline, results | rounded, spec.labels)
        summary["gates"] = metrics.judge_gates(summary, options)
        summary["passed"] = all(gate["passed"] for gate in summary["gates"])
        if options.junit:
            _write(options.junit, summaries.junit(summary))
        if options.summary:
            _write(options.summary, summaries.markdown(summary))
        if self._job.report:
            from infer_cli.jobs.report import Report

            report = Report(spec)
            for source, result in results.items():
                report.add(result, self._truth.get(source))
            tables = summaries.tables(summary, _MOST_CHANGES_IN_REPORT)
            report.write(self._job.report, summaries.headline(summary), tables)
        return summary

    def rank_recipes(self) -> Summary:
        """Score recipes, return them best first, and save the best if that is asked for."""
        base = self._classifier
        results = self._classify(base, [*self._truth], JobOptions())
        if self._is_numbered:
            self._truth = numbering.checked(self._truth, results, base.spec)
        trials = RecipeSearch(base, self._truth, results, self._run_job).ranking()
        if path := self._options.save_recipe:
            _write(path, trials[0].recipe.to_toml())
        ranking = [trial.row for trial in trials]
        return {"model": base.spec.graph.name, "images": len(self._truth), "ranking": ranking}

    def _classify(
        self, classifier: Classifier, sources: list[Source], options: JobOptions
    ) -> dict[Source, Result]:
        job = Job(classifier, sources, options._replace(may_approximate=False), self._finder)
        results = dict(self._run_job(job))
        self.any_failed |= bool(job.counts["failed"])
        return results

    def _with_truth(self, results: dict[Source, Result]) -> metrics.Pairs:
        return [(results[source], index) for source, index in self._truth.items()]


def _write(path: Path, text: str) -> None:
    # GitHub's job summary is one file that all the commands of a step add to.
    is_shared = str(path) == os.environ.get("GITHUB_STEP_SUMMARY") and path.is_file()
    before = path.read_bytes() if is_shared else b""
    with files.replacing(path) as file:
        file.write(before + text.encode())
