"""`Classifier`: a model that is loaded once. The command and `classify()` are built on it."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context, context_or_default
from infer_cli.errors import DeviceError, Error, ModelError
from infer_cli.jobs.job import Job
from infer_cli.runners.runner import Runner, RunOptions, SpecInfo, Workload
from infer_cli.sources.finder import Finder
from infer_cli.sources.kinds import source_named
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import Result
from infer_cli.support.notes import note

if TYPE_CHECKING:
    from PIL.Image import Image

    from infer_cli.formats.graph import Graph
    from infer_cli.preprocess.recipe import Recipe
    from infer_cli.runners.service import RemoteSpec
    from infer_cli.spec.spec import Spec
    from infer_cli.support.arrays import Array

PathLike = str | os.PathLike[str]
Input: TypeAlias = "PathLike | bytes | Image | Array"

_WITH_RUNNERS_UP = 5


class Classifier:
    """Loads a model once, and classifies paths, bytes, PIL images and arrays, from any thread.

    The keywords are those of `classify`. docs/python.md lists the public members.
    """

    _delegate = False
    _ray: str | None = None
    _runners_up = _raw = False

    def __init__(
        self,
        model: "PathLike | Graph | None" = None,
        *,
        top_k: int = 1,
        min_score: float | None = None,
        context: Context | None = None,
        batch_size: int | None = None,
        recipe: PathLike | None = None,
        exact: bool = False,
        background: Sequence[int] | None = None,
        max_pixels: int | None = None,
        max_bytes: int | None = None,
        labels: PathLike | Sequence[str] | None = None,
        label_offset: int | None = None,
        scores: str = "auto",
        output_name: str | None = None,
        encoding: str | None = None,
        fast: bool = False,
        arch: str | None = None,
        classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        classes_file: PathLike | None = None,
        groups: PathLike | Mapping[str, Sequence[str | int]] | None = None,
        threshold: float | None = None,
        raw: bool = False,
    ) -> None:
        self._raw = raw
        self._configure(*options_from_keywords(locals()))
        self.runner_for(1, self.context)

    @classmethod
    def from_options(
        cls,
        model: ModelOptions,
        run: RunOptions,
        context: Context,
        fast: bool = False,
        delegate: bool = False,
        ray: str | None = None,
        runners_up: bool = False,
    ) -> Self:
        """Make a classifier that loads nothing until a job needs it.

        With `delegate`, a service that comes first in `context` also loads the model and decodes
        the images. `ray` is the address of a Ray cluster to run on. With `runners_up`, results have
        at least five classes, though a job's records have only those that `run` asks for.
        """
        classifier = cls.__new__(cls)
        classifier._configure(model, run, context, fast)
        classifier._delegate, classifier._ray, classifier._runners_up = delegate, ray, runners_up
        return classifier

    def with_recipe(self, name: str) -> Self:
        """Make a classifier that differs only in its recipe, without loading the model again."""
        options = self.model_options
        model = replace(options, model=options.graph, key_file=None, recipe=name)
        return self.from_options(model, self._asked, self.context, runners_up=self._runners_up)

    def use_spec(self, spec: "Spec") -> None:
        """Replace the Spec that was resolved. Call this before the first job."""
        self.spec = spec
        vars(self).pop("info", None)

    def _configure(
        self, model: ModelOptions, run: RunOptions, context: Context, fast: bool
    ) -> None:
        if fast and context.precision == "fp32":
            raise Error("--fast and --precision fp32 contradict each other")
        self.model_options, self._asked, self.context = model, run, context
        self._fast = fast
        self._long_runners: dict[str, Runner] = {}
        self._runners: list[Runner] = []
        self._lock, self._closed = threading.Lock(), False

    def __call__(self, image: Input) -> Result:
        """Classify one image. If it is bad, the result has an `error`."""
        from infer_cli.sources.memory import source_for

        item = _as_input(image)
        source = source_named(item) if isinstance(item, str) else source_for(item)
        (batch,) = self.runner_for(1, self.context).run([source])
        return batch[0][1]

    def stream(self, inputs: "Iterable[Input] | Input") -> Iterator[Result]:
        """Classify files, folders and images in memory, and yield a result for each, in order."""
        finder = Finder(as_inputs(inputs), Selection(raw=self._raw))
        results = Job(self, finder.start(), is_lazy=finder.is_lazy).run()
        return (result for _, result in results)

    @cached_property
    def labels(self) -> Sequence[str]:
        """The name of each class, by index."""
        spec = self.spec
        return tuple(spec.labels[i] for i in range(spec.classes or len(spec.labels.names)))

    @property
    def recipe(self) -> "Recipe":
        """The preprocessing that is applied."""
        return self.spec.recipe

    def close(self) -> None:
        """Free the device now, without waiting for the garbage collector."""
        with self._lock:
            self._closed = True
            while self._runners:
                self._runners.pop().close()
            while self._long_runners:
                self._long_runners.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def spec(self) -> "Spec":
        from infer_cli.spec.resolve import resolve

        return resolve(self.model_options)

    @property
    def run_options(self) -> RunOptions:
        """Those that were asked for, with the model's own `min_score` if none was."""
        asked, info = self._asked, self.info
        min_score = info.min_score if asked.min_score is None else asked.min_score
        if info.is_multi_label:  # An image is unsure if no label reaches the threshold.
            min_score = max(x for x in (min_score, info.threshold) if x is not None)
        return asked._replace(min_score=min_score)

    @property
    def _runner_options(self) -> RunOptions:
        """The threshold alone decides how many labels a multi-label answer has."""
        top_k = 1 if self.info.is_multi_label else self._asked.top_k
        least = _WITH_RUNNERS_UP if self._runners_up else 1
        return self.run_options._replace(top_k=max(least, top_k))

    @cached_property
    def info(self) -> SpecInfo:
        if self._remote_spec:
            return self._remote_spec.info
        from infer_cli.runners.starting import spec_info

        return spec_info(self.spec)

    def runner_for(self, count: int | None, context: Context) -> Runner:
        """Return a runner that suits `count` images, where None means many.

        A CPU is quickest with all threads on one image if there are few, and with a thread for each
        if there are many. So there can be a second runner, on the device of the first.
        """
        with self._lock:
            if self._closed:
                raise DeviceError("the classifier is closed", "closed")
            if not self._runners:
                self._runners.append(self._start(count, context))
            if self._runners[0].suits(count):
                return self._runners[0]
            if len(self._runners) == 1:
                plan = self._runners[0].plan
                context = context.pinned_to(plan.device, plan.precision)
                with suppress(ModelError):  # The model's file has gone since it was loaded.
                    self._runners.append(self._start(None, context))
            return self._runners[-1]

    def may_spare_card(self, context: Context) -> bool:
        """Whether `auto` would start a card, for which a short job need not wait."""
        is_open = not (self._runners or self._ray) and context.precision in (None, "fp32")
        return is_open and context.is_auto and nvidia.may_have_card()

    def runner_for_long_job(self, work: Workload, context: Context) -> Runner | None:
        """Return a runner with worker processes, or None if the job would gain nothing by one."""
        if self._remote_spec or self._ray:
            if self._fast:
                note(f"--fast has no effect with {'--ray' if self._ray else 'a service'}")
            return None
        from infer_cli.runners.routes import choose_route, start_route

        if self._fast and not (work.may_approximate or work.stages):
            note("--fast has no effect: a resumed job runs as it began")
        work = work._replace(fast=self._fast and work.may_approximate)
        with self._lock:
            if self._closed or not (route := choose_route(self.spec, context, work)):
                return None
            if runner := self._long_runners.get(route):
                return runner
            try:
                runner = start_route(route, self.spec, context, self._runner_options, work)
            except (DeviceError, ModelError):
                if len(context.devices) == 1 and not self._runners:
                    raise
                return None  # The usual runner goes down the list of devices, or has the model.
            self._long_runners[route] = runner
            return runner

    @cached_property
    def _remote_spec(self) -> "RemoteSpec | None":
        if not self._delegate or self.context.devices[0].kind != "service":
            return None
        from infer_cli.runners.service import resolve_in_service

        return resolve_in_service(self.model_options, self.context)

    def _start(self, count: int | None, context: Context) -> Runner:
        runner = self._start_on_this_machine(count, context)
        if not self._ray:
            return runner
        from infer_cli.runners.ray import RayRunner

        runner.close()  # It has settled the device and the precision for every actor.
        return RayRunner(self._ray, self.spec, context, self._runner_options, runner.plan)

    def _start_on_this_machine(self, count: int | None, context: Context) -> Runner:
        if self._remote_spec:
            from infer_cli.runners.service import ServiceRunner

            try:
                return ServiceRunner(self._remote_spec, context, self._runner_options, count)
            except DeviceError:
                if len(context.devices) == 1:
                    raise
        from infer_cli.runners.starting import start_runner

        return start_runner(self.spec, context, self._runner_options, count)


def options_from_keywords(
    keywords: Mapping[str, Any],
) -> tuple[ModelOptions, RunOptions, Context, bool]:
    """Check the arguments that `Classifier` and `classify` share, and sort them into options."""
    from infer_cli.preprocess.checks import finite_number, whole_number

    context = context_or_default(keywords["context"])
    top_k, min_score, batch_size = (keywords[name] for name in RunOptions._fields)
    run = RunOptions(
        whole_number("top_k", top_k, 1, 2**63),
        None if min_score is None else finite_number("min_score", min_score),
        None if batch_size is None else whole_number("batch_size", batch_size, 1, 2**63),
    )
    if not isinstance(recipe := keywords["recipe"], str | os.PathLike | None):
        raise Error(f"recipe is a built-in name or a TOML file, not {type(recipe).__name__}")
    names = keywords.keys() & ModelOptions.__dataclass_fields__
    return (
        ModelOptions(**{name: keywords[name] for name in names}),
        run,
        context,
        bool(keywords["fast"]),
    )


def as_inputs(inputs: object) -> Iterable[object]:
    """Make paths text. A sequence stays one, since keys start from its common folder."""
    from infer_cli.sources.memory import is_one_image

    if isinstance(inputs, str) or is_one_image(inputs) or not isinstance(inputs, Iterable):
        return [_as_input(inputs)]
    return [*map(_as_input, inputs)] if isinstance(inputs, Sequence) else map(_as_input, inputs)


def _as_input(item: object) -> object:
    return os.fsdecode(item) if isinstance(item, os.PathLike) else item
