"""An output file with a state file beside it, from which `--resume` continues."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.devices.context import Context
from infer_cli.errors import DeviceError, Error, install_hint
from infer_cli.jobs import state
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.output import Output
from infer_cli.jobs.settings import Settings, are_same_labels_read_better, differences, settings_of
from infer_cli.jobs.writers import FORMATS, format_for
from infer_cli.jobs.writers.writer import Writer
from infer_cli.runners.runner import FinishedBatch, Runner, RunOptions, SpecInfo
from infer_cli.sources.source import Source, Sources
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import Result
from infer_cli.support import files
from infer_cli.support.notes import note

if TYPE_CHECKING:
    from infer_cli.jobs.previous_run import PreviousRun
    from infer_cli.spec.spec import Spec


def open_output(options: JobOptions) -> Output:
    """Return a resumable output if the file and its format allow one, or else a plain one."""
    path = options.output
    format = options.format or (format_for(path) if path else None)
    resuming = "--inbox" if options.inbox else "--resume"
    if options.resume and options.overwrite:
        raise Error(f"{resuming} and --overwrite contradict each other")
    if path and format and FORMATS[format].resumable and not files.is_special(path):
        return ResumableOutput(options, format)
    if options.resume:
        raise Error(
            f"{resuming} needs a JSONL or CSV file to continue", hint="add -o results.jsonl"
        )
    output = Output(options, format)
    if format and (needs := FORMATS[format].needs) and not find_spec(needs[0]):
        raise Error(
            f"{format} needs {needs[0]}, which is not installed", hint=install_hint(needs[1])
        )
    if format and FORMATS[format].is_whole:
        from infer_cli.jobs.whole_output import WholeOutput

        if options.sort_mode == "move":
            message = f"a {format} output would lose the records of moved images if the run stopped"
            raise Error(message, hint="write to a .jsonl or .csv file, or use --sort-mode copy")
        output = WholeOutput(options, format)
    if path and state.state_path(path).exists():
        with ResumableOutput(options, format):  # It refuses an unfinished or a running output.
            output.stale_state = state.state_path(path)
    return output


class ResumableOutput(Output):
    """Each result goes into the state file first, so the output can always be made again."""

    path: Path

    def __init__(self, options: JobOptions, format: str | None) -> None:
        super().__init__(options, format)
        self._settings: Settings = {"format": format}
        self._shard, self._running = options.shard, False
        self._is_inbox = options.inbox
        self._state = state.StateFile(self.path)
        try:
            if self.path.exists():  # Deleting the output starts afresh, whatever state is left.
                self._check_existing(options)
        except BaseException:
            self._state.close()
            raise

    def __exit__(self, *exception: object) -> None:
        # A service that vanished may have crashed on a file, just as this process could have.
        lost = isinstance(error := exception[1], DeviceError) and error.kind == "disconnected"
        if self._running and not lost:
            with suppress(Error):
                self._state.append({"stopped": True})
        self._state.close()
        super().__exit__()

    @property
    def earlier_releases_settings(self) -> Settings | None:
        previous = self.previous
        return previous.settings if previous and previous.revision < state.REVISION else None

    def check_settings(
        self, info: SpecInfo, model: ModelOptions, run: RunOptions, context: Context
    ) -> Context:
        options = {"top_k": run.top_k, "min_score": run.min_score, "shard": self._shard}
        self._settings |= settings_of(info, **options)
        if not self.previous:
            return context
        if self._is_inbox:
            self.previous.settings["min_score"] = run.min_score
        if stages := self.previous.settings.get("stages"):
            self._settings["stages"] = stages
        before = self.earlier_releases_settings
        if before and before["labels"] != self._settings["labels"]:
            self._relabel(self.previous, info.labels, model)
        device, precision = self.previous.settings["device"], self.previous.settings["precision"]
        named = [str(info) for info in context.devices]
        # Which device a service hosts shows only once it has the model, so `begin` checks that.
        has_service = any(info.kind == "service" for info in context.devices)
        allowed = has_service or "auto" in named or device in named
        self._refuse_changes(device if allowed else named[0], context.precision or precision)
        if has_service:
            return context.replace(precision=precision)
        return context.pinned_to(device, precision)

    def pending(self, sources: Sources, get_spec: "Callable[[], Spec]") -> Sources:
        sources = map(_with_version_taken, sources)
        if not (previous := self.previous):
            return sources
        pending = previous.pending(_with_remote_versions(sources), self._is_inbox)
        if not previous.died:
            return pending
        from infer_cli.runners.screening import screened

        preprocessor = get_spec().preprocessor
        return screened(pending, preprocessor, previous.window, previous.done_in_last_run)

    def begin(self, writer: Writer, runner: Runner) -> None:
        self._writer = writer
        if runner.stages:
            self._settings["stages"] = runner.stages
        self._refuse_changes(runner.plan.runs_on, runner.plan.precision)
        self._open()
        self._state.drop_unread()
        if not self.previous:
            versions = {
                "format_version": state.version_for(self._settings),
                "revision": state.REVISION,
            }
            self._state.append(versions | {"settings": self._settings})
        changed = {"min_score": self._settings["min_score"]} if self._is_inbox else {}
        self._state.append({"started": True, "window": runner.window} | changed)
        self._running = True
        if self.previous:
            self._rewrite(self.previous.results_so_far())  # This mends a torn last record.
        else:
            self._start_afresh()

    def add(self, batch: FinishedBatch, marks: Sequence[state.Line]) -> None:
        lines = [
            state.to_line(source, result) | more for (source, result), more in zip(batch, marks)
        ]
        if self.previous:
            lines = [self.previous.with_old_name(line) for line in lines]
        self._journal_renamed()
        self._state.append(*lines)
        super().add(batch, marks)
        if self.previous:
            for line in lines:
                self.previous.add(line)

    def amend(self, lines: Iterable[state.Line]) -> None:
        self._journal_renamed()
        for line in lines:
            self._state.append(line)

    def end(self, complete: bool) -> None:
        assert self._file
        if self.previous and complete:
            self._journal_renamed()
            self._rewrite(entry.result for entry in self.previous.entries())
        elif self.previous:
            self._rewrite(self.previous.results_so_far())
        elif self._file.has_its_name() and not self._file.was_cut_short():
            self._file.sync()
        elif self._state.was_cut_short():
            raise Error(f"another program overwrote {self.path} and its state during the run")
        else:
            lines = (line for line in self._state.read() if "input" in line)
            self._rewrite(state.to_result(line, line["path"]) for line in lines)
            note(f"{self.path} was removed or changed during the run, and has been written again")
        if complete:
            self._state.append({"finished": True})
            self._running = False

    def _check_existing(self, options: JobOptions) -> None:
        if options.resume:
            from infer_cli.jobs.previous_run import PreviousRun

            if (previous := PreviousRun(self._state)).settings:
                self.previous = previous
            elif self.path.stat().st_size:
                message = f"{self.path} cannot be resumed without its {self._state.path.name}"
                raise Error(message, hint="start again with --overwrite")
        elif self._state.is_unfinished() and not options.overwrite:
            hint = "go on with --resume, or start again with --overwrite"
            raise Error(f"{self.path} is from a run that did not finish", hint=hint)

    def _relabel(self, previous: "PreviousRun", labels: list[str], model: ModelOptions) -> None:
        """Give today's labels to the results of a release that read them wrongly."""
        if are_same_labels_read_better(previous.results_so_far(), labels, model):
            previous.labels, previous.settings["labels"] = labels, self._settings["labels"]
            note(f"the labels differ from those that {self.path} was begun with, and replace them")

    def _refuse_changes(self, device: str, precision: str) -> None:
        self._settings = now = self._settings | {"device": device, "precision": precision}
        if self.previous and (changes := differences(self.previous.settings, now)):
            message = f"{self.path} was begun with other settings: {'; '.join(changes)}"
            raise Error(message, hint="repeat the first run's, or start again with --overwrite")

    def _journal_renamed(self) -> None:
        for line in self.previous.take_renamed() if self.previous else ():
            self._state.append(line)

    def _rewrite(self, results: Iterator[Result]) -> None:
        """Replace the output in one step, and go on appending to the new one."""
        self._close()
        if self.path.exists():
            self._open()  # This refuses a file that another run has begun under the name.
            self._close()  # Windows cannot replace an open file.
        with files.replacing(self.path, only_writer=True) as file:
            file.write(self._writer.header().encode())
            file.writelines(self._writer.record(result).encode() for result in results)
        self._open()


def _with_version_taken(source: Source | None) -> Source | None:
    """Take the version before the source is read, so that a later change is seen on resuming."""
    if source and source.reading != "remote":  # Fetching a remote one tells its version.
        source.version()
    return source


def _with_remote_versions(sources: Sources) -> Sources:
    """Ask servers for many versions at once, since those decide what has to be done again."""
    from infer_cli.sources.fetched import ahead

    return (pair and pair[0] for pair in ahead(sources, lambda source: source.version()))
