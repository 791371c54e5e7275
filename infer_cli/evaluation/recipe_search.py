"""`eval --find-recipe`: finding the preprocessing with which a model does best on known images."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import product
from statistics import median
from typing import Any, NamedTuple

from infer_cli.errors import Error, ImageError
from infer_cli.evaluation import metrics
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.job import Job, Results
from infer_cli.jobs.options import JobOptions
from infer_cli.preprocess.builtin import RECIPES
from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.conventions import FITS, ORDERS, RANGES, Convention
from infer_cli.preprocess.recipe import Recipe
from infer_cli.sources.source import Source
from infer_cli.spec.results import Result
from infer_cli.spec.thresholds import as_judged
from infer_cli.support.notes import collecting
from infer_cli.support.sampling import evenly_spaced

RunJob = Callable[[Job], Results]

_NOT_A_BAD_FILE = (None, "wrong_size", "too_small", "invalid_scores")  # The recipe may be to blame.
_SEARCH_IMAGES = 64
_FINALISTS = 3
_SIZES = [(side, side) for side in (32, 64, 96, 128, 160, 192, 224, 256, 299, 384, 448)]
_SIZES += [(32, 100), (48, 192), (80, 160), (256, 128)]  # Lines of text, and standing people.


class Trial(NamedTuple):
    """How well one recipe did. `row` is its entry in the ranking."""

    recipe: Recipe
    row: dict[str, Any]

    @property
    def merit(self) -> tuple[float, float, float]:
        return self.row["top1"], self.row["top5"] or 0, self.row["true_class_score"]


class RecipeSearch:
    """`truth` has each image's class, and `results` are what the `base` classifier made of them."""

    def __init__(
        self,
        base: Classifier,
        truth: Mapping[Source, metrics.Classes],
        results: dict[Source, Result],
        run_job: RunJob,
    ) -> None:
        self._base, self._truth, self._results, self._run_job = base, truth, results, run_job
        self._readable = [
            source for source, result in results.items() if result.error_kind in _NOT_A_BAD_FILE
        ]
        self._sample = evenly_spaced(sorted(self._readable, key=truth.__getitem__), _SEARCH_IMAGES)
        self._tried: dict[Convention, Trial | None] = {}

    def ranking(self) -> list[Trial]:
        """Rank the model's own recipe, the built-in ones, and any better ones that are found."""
        own = self._base.recipe.origin.removeprefix("built-in ")
        trials = [self._score(own, self._base, self._results)]
        trials += filter(None, (self._try_on_all(name) for name in RECIPES if name != own))
        if (to_beat := max(trial.row["top1"] for trial in trials)) < 1 and self._sample:
            self._search()
            finalists = _best_first(filter(None, self._tried.values()))[:_FINALISTS]
            found = filter(None, (self._try_on_all(trial.row["recipe"]) for trial in finalists))
            trials += [trial for trial in found if trial.row["top1"] > to_beat]
        return _best_first(trials)

    def _search(self) -> None:
        """Improve one choice at a time, until none improves.

        A wrong channel order or range hides everything else, so those two are varied together.
        """
        image = self._base.spec.input
        orders = ORDERS if image.channels > 1 else ORDERS[:1]
        ranges = RANGES if image.tensor.dtype.kind == "f" or image.quantization else ("0..255",)
        values = [{"order": order, "range": range} for order, range in product(orders, ranges)]
        fits = [{"fit": fit} for fit in FITS]
        sizes = [] if image.fixed_size else [*_SIZES, *self._typical_size()]
        sizes_that_fit = [{"size": size} for size in dict.fromkeys(map(image.size_or, sizes))]
        # Cropping can remove what matters and stretching can distort it, so both are starts.
        rounds: list[list[dict[str, Any]]] = [values, sizes_that_fit, fits] * 3
        for fit in ("stretch", "crop"):
            best = Convention(fit, orders[0], ranges[0])
            for changes in rounds:
                varied = (best._replace(**change) for change in changes)
                best = max([best, *varied], key=self._merit_on_sample)

    def _merit_on_sample(self, convention: Convention) -> tuple[float, ...]:
        if convention not in self._tried:
            self._tried[convention] = self._try(str(convention), self._sample, {}, Job.run)
        return trial.merit if (trial := self._tried[convention]) else ()

    def _typical_size(self) -> list[Size]:
        """Return the images' median size if it is small, since a model is often trained at it."""
        sizes, decode = [], self._base.recipe.decode
        for source in evenly_spaced(self._sample, 8):
            with suppress(ImageError), source.open(decode.max_bytes) as content:
                sizes.append(decode(content).shape[:2])
        typical = [int(median(sides)) for sides in zip(*sizes)]
        return [(typical[0], typical[1])] if typical and max(typical) <= 512 else []

    def _try_on_all(self, name: str) -> Trial | None:
        return self._try(name, self._readable, self._results, self._run_job)

    def _try(
        self, name: str, sources: list[Source], others: dict[Source, Result], run_job: RunJob
    ) -> Trial | None:
        """Score a recipe on `sources`, with the `others` as they are. None means it is unusable."""
        with suppress(Error), collecting(), self._base.with_recipe(name) as classifier:
            job = Job(classifier, sources, JobOptions(may_approximate=False))
            return self._score(name, classifier, others | dict(run_job(job)))
        return None

    def _score(self, name: str, classifier: Classifier, results: dict[Source, Result]) -> Trial:
        judged = as_judged(classifier.spec)
        pairs = [(judged(result), self._truth[source]) for source, result in results.items()]
        scores = metrics.accuracy(pairs, self._base.spec)
        row = {"recipe": name} | {key: scores[key] for key in ("top1", "top1_interval", "top5")}
        return Trial(classifier.recipe, row | {"true_class_score": metrics.true_class_score(pairs)})


def _best_first(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.merit, reverse=True)
