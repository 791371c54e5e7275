"""A whole run of `classify` or `eval`: from sources to an output, resumably."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from infer_cli.devices.context import Context
from infer_cli.jobs.output import Output
from infer_cli.jobs.writers import Format
from infer_cli.runners.loop import Done, begin
from infer_cli.runners.runner import Asked, Classifier, Facts
from infer_cli.sources.finder import Finder, Source, Sources
from infer_cli.spec.results import Result

if TYPE_CHECKING:
    from infer_cli.jobs.sorting import Sorter

Around = Callable[[Done], AbstractContextManager[None]]


@dataclass
class Job:
    classifier: Classifier
    context: Context
    asked: Asked
    finder: Finder
    output: Output | None
    format: Callable[[Facts, list[Source]], Format]
    """Chooses the format, given the sources if there are only a few."""
    recorded: int | None = None
    """How many of the classes that were asked for go into a record, if not all."""
    shard: tuple[int, int] | None = None
    sorter: Callable[[], "Sorter"] | None = None
    ray: str | None = None
    key: bytes | None = None
    fail_fast: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    """Of this run's results: `classified`, `unsure` and `failed`."""

    def run(self, sources: Sources, around_output: Around) -> Generator[Done, None, None]:
        """Yield each batch once it is safely written. `around_output` may clear a progress bar."""
        context, output = self.context, self.output
        if output:
            asked = self.asked._replace(top_k=self.recorded or self.asked.top_k)
            context, sources = output.prepare(self.classifier, context, asked, self.shard, sources)
        loop, few, sources = begin(self.classifier, context, self.asked, sources)
        self.plan = loop.plan
        with ExitStack() as held:
            window, batches = loop.window, loop.run(sources)
            if self.ray:
                from infer_cli.runners.ray import Cluster

                cluster = held.enter_context(Cluster(self.ray))
                window = cluster.share_out(loop.plan, context.threads).window
                batches = cluster.run(self.classifier.spec(), loop, context, self.key, sources)
            sorter = self.sorter() if self.sorter else None
            if output:
                output.begin(self.format(self.classifier.facts, few or []), loop.plan, window)
            for done in held.enter_context(closing(batches)):
                if failures := [n for n, (_, result) in enumerate(done) if result.error]:
                    self.finder.check_roots()
                    done = done[: failures[0] + 1] if self.fail_fast else done
                self._record(done, sorter, around_output)
                yield done
                if failures and self.fail_fast:
                    if output:
                        output.stop()
                    return
        self.finder.check_roots()
        if output:
            output.finish()
        if sorter and output and output.earlier:  # The first run may not have been asked to sort.
            for source, result in output.earlier.in_order():
                sorter.place(source, result, trust_times=True)

    def _record(self, done: Done, sorter: "Sorter | None", around_output: Around) -> None:
        for source, result in done:
            self.counts["failed" if result.error else "classified"] += 1
            self.counts["unsure"] += result.unsure
            if sorter:
                sorter.place(source, result)
        with around_output(done):
            if self.output:
                self.output.add([(source, self._shortened(result)) for source, result in done])

    def _shortened(self, result: Result) -> Result:
        return replace(result, top=result.top[: self.recorded]) if self.recorded else result
