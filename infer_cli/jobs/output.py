"""Where records go: stdout, a plain file, or a file with a state beside it that can be resumed."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from infer_cli.devices.context import Context
from infer_cli.errors import DeviceError, Error
from infer_cli.jobs import state
from infer_cli.jobs.writers import Format
from infer_cli.runners.loop import Done
from infer_cli.runners.runner import Asked, Classifier, Facts, Plan
from infer_cli.sources.finder import Sources
from infer_cli.sources.reading import stamp_of
from infer_cli.spec.results import Result
from infer_cli.support import files

if TYPE_CHECKING:
    from infer_cli.jobs.resuming import Earlier

_STDOUT = 1
_RESUMABLE = ("jsonl", "csv")


def open_output(path: Path | None, format: str, resume: bool, overwrite: bool) -> "Output":
    if resume and overwrite:
        raise Error("--resume and --overwrite contradict each other")
    if path and format in _RESUMABLE and not files.is_special(path):
        return ResumableOutput(path, format, resume, overwrite)
    if resume:
        raise Error("--resume needs a JSONL or CSV file to continue", hint="add -o results.jsonl")
    if path and state.state_path(path).exists():  # An earlier run's, which this would outdate.
        with ResumableOutput(path, format, resume, overwrite):
            return Output(path, outdated=state.state_path(path))
    return Output(path)


class Output:
    """Nothing is touched before `begin`, so a run that fails to start leaves the file as it was."""

    earlier: "Earlier | None" = None
    dispensable = False
    """The run has more to do than records, and so goes on if their reader leaves."""

    def __init__(self, path: Path | None, outdated: Path | None = None) -> None:
        self.path = path
        self._outdated = outdated
        self._descriptor = _STDOUT
        self._format = Format(lambda result: "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._descriptor != _STDOUT:
            os.close(self._descriptor)

    def prepare(
        self,
        classifier: Classifier,
        context: Context,
        asked: Asked,
        shard: object,
        sources: Sources,
    ) -> tuple[Context, Sources]:
        """Say where to run, and on which sources."""
        return context, sources

    def begin(self, format: Format, plan: Plan, window: int) -> None:
        self._format = format
        if self._outdated:
            self._outdated.unlink(missing_ok=True)
        self._open(os.O_TRUNC)
        self._write(format.header)

    def add(self, done: Done) -> None:
        self._write("".join(self._format.record(result) for _, result in done))

    def finish(self) -> None:
        """Every input has its record."""

    def stop(self) -> None:
        """The run ends early, as it was asked to."""

    def _open(self, mode: int) -> None:
        if self.path:
            flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0) | mode
            try:
                if files.is_special(self.path):
                    self._descriptor = files.open_special(self.path)
                else:
                    self._descriptor = os.open(self.path, flags, 0o666)
            except OSError as error:
                raise files.cannot_write(self.path, error) from error

    def _write(self, text: str) -> None:
        try:
            files.write_whole(self._descriptor, text.encode(), self.path or "to stdout")
        except BrokenPipeError:
            if not self.dispensable:
                raise


class ResumableOutput(Output):
    path: Path

    def __init__(self, path: Path, format: str, resume: bool, overwrite: bool) -> None:
        super().__init__(path)
        self._settings: dict[str, Any] = {"format": format}
        self._running = False
        self._state = state.StateFile(path)
        try:
            self._check(resume, overwrite)
        except BaseException:
            self._state.close()
            raise

    def _check(self, resume: bool, overwrite: bool) -> None:
        if not self.path.exists():  # Deleting the output starts afresh, whatever state is left.
            return
        if resume:
            from infer_cli.jobs.resuming import Earlier

            if (earlier := Earlier(self._state)).settings:
                self.earlier = earlier
            elif self.path.stat().st_size:
                raise Error(
                    f"{self.path} cannot be resumed without its {self._state.path.name}",
                    hint="start again with --overwrite",
                )
        elif self._state.is_unfinished() and not overwrite:
            raise Error(
                f"{self.path} is from a run that did not finish",
                hint="go on with --resume, or start again with --overwrite",
            )

    def __exit__(self, *exception: object) -> None:
        # A service that vanished may have crashed on a file, just as this process could have.
        lost = isinstance(error := exception[1], DeviceError) and error.kind == "disconnected"
        if self._running and not lost:
            with suppress(Error):
                self._state.append({"stopped": True})
        self._state.close()
        super().__exit__()

    def prepare(
        self,
        classifier: Classifier,
        context: Context,
        asked: Asked,
        shard: object,
        sources: Sources,
    ) -> tuple[Context, Sources]:
        self._settings |= json.loads(
            json.dumps(_settings_of(classifier.facts, asked) | {"shard": shard})
        )
        sources = (source and source._replace(stamp=stamp_of(source.path)) for source in sources)
        if not (earlier := self.earlier):
            return context, sources
        before, named = earlier.settings, [str(device) for device in context.devices]
        # Which device is behind a service shows only once it has the model.
        served = [device for device in context.devices if device.kind == "service"]
        could_be = served or {"auto", before["device"]} & {*named}
        now = self._settings | {
            "device": before["device"] if could_be else named[0],
            "precision": context.precision or before["precision"],
        }
        self._refuse_changes(before, now)
        sources = earlier.pending(sources)
        if earlier.died:
            from infer_cli.runners.screening import screened

            window = earlier.last_run["window"]
            sources = screened(sources, classifier.spec().recipe, window, earlier.survived_last_run)
        if served:
            return context.replace(precision=before["precision"]), sources
        return context.pinned_to(before["device"], before["precision"]), sources

    def _refuse_changes(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if changed := [name for name in before if now.get(name) != before[name]]:
            shown = (_difference(name, before[name], now.get(name)) for name in changed)
            raise Error(
                f"{self.path} was begun with other settings: {'; '.join(shown)}",
                hint="repeat the first run's, or start again with --overwrite",
            )

    def begin(self, format: Format, plan: Plan, window: int) -> None:
        self._format = format
        started = {"started": True, "window": window}
        self._settings |= {"device": plan.runs_on, "precision": plan.precision}
        if self.earlier:
            self._refuse_changes(self.earlier.settings, self._settings)
            self._state.continue_after_read()
            self._state.append(started)
            self._running = True
            self._rewrite(self.earlier.so_far())  # This mends a torn last record.
            self._open(os.O_APPEND)
            return
        self._state.continue_after_read()
        self._state.append(
            {"format_version": state.FORMAT_VERSION, "settings": self._settings}, started
        )
        self._running = True
        super().begin(format, plan, window)

    def add(self, done: Done) -> None:
        lines = [state.to_line(source, result) for source, result in done]
        self._journal_renamed()
        self._state.append(*lines)
        super().add(done)
        if self.earlier:
            for line in lines:
                self.earlier.add(line)

    def finish(self) -> None:
        if self.earlier:
            self._journal_renamed()
            self._rewrite(result for _, result in self.earlier.in_order())
        else:
            with suppress(OSError):
                os.fsync(self._descriptor)
        self._state.append({"finished": True})
        self._running = False

    def stop(self) -> None:
        if self.earlier:
            self._rewrite(self.earlier.so_far())

    def _journal_renamed(self) -> None:
        for line in self.earlier.take_renamed() if self.earlier else ():
            self._state.append(line)

    def _rewrite(self, results: Iterator[Result]) -> None:
        with files.replacing(self.path, only_writer=True) as file:
            file.write(self._format.header.encode())
            file.writelines(self._format.record(result).encode() for result in results)


def _settings_of(facts: Facts, asked: Asked) -> dict[str, Any]:
    """Everything that decides what a record says."""
    from infer_cli.support import cache

    return {
        "model": facts.model,
        "recipe": facts.recipe,
        "labels": cache.digest(json.dumps(facts.labels)),
        "scores": facts.scores,
        "output_name": facts.output_name,
        "top_k": facts.top_k(asked),
        "min_score": asked.min_score,
    }


def _difference(name: str, before: object, now: object) -> str:
    if name in ("model", "recipe", "labels"):
        others = {"recipe": "another recipe (or --exact, --background)", "labels": "other labels"}
        return others.get(name, "another model")
    return f"--{name.replace('_', '-')} was {before}, and is {now}"
