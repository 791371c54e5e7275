"""Classifying with the service doing all but the reading and writing of files."""

import json
import os
from collections.abc import Callable, Sequence
from functools import cache as once
from typing import TYPE_CHECKING

from infer_cli.devices import registry
from infer_cli.devices.context import Context
from infer_cli.devices.service.client import Client
from infer_cli.errors import DeviceError, ImageError
from infer_cli.runners.runner import Asked, Classifier, Engine, Facts, Plan
from infer_cli.sources import reading
from infer_cli.sources.finder import Source
from infer_cli.spec.options import Choices
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.notes import note

if TYPE_CHECKING:
    from infer_cli.spec.spec import Spec

_MOST_BYTES_A_CALL = 256 << 20


def served(
    context: Context,
    model: str,
    key: bytes | None,
    choices: Choices,
    here: Callable[[], Classifier],
) -> Classifier:
    """Use the service that comes first in `context`. `here` loads the model in this process."""
    registry.candidates(context.devices)
    named = (
        os.path.abspath(name)
        for name in (model, choices.recipe, choices.labels)
        if isinstance(name, str | os.PathLike)
    )
    if any(name.startswith(("/dev/fd/", "/dev/std", "/proc/")) for name in named):
        return here()  # Only this process can open those. The service then gets tensors.
    try:
        return _Served(Client(context.devices[0]), model, key, choices, here)
    except DeviceError:
        if len(context.devices) == 1:
            raise
        return here()  # Which goes down the list, and says why.


class _Served(Classifier):
    def __init__(
        self,
        client: Client,
        model: str,
        key: bytes | None,
        choices: Choices,
        here: Callable[[], Classifier],
    ) -> None:
        self._client, self._here = client, once(here)
        given = choices._asdict()
        given |= {name: os.fspath(given[name]) for name in ("recipe", "labels") if given[name]}
        request = {"model": model, "folder": os.getcwd(), "choices": given}
        reply, (facts,) = client.call("open", request, [] if key is None else [key])
        self._handle, self._facts = reply["handle"], Facts(**json.loads(facts))

    @property
    def facts(self) -> Facts:
        return self._facts

    def spec(self) -> "Spec":
        return self._here().spec()

    def start(self, context: Context, asked: Asked, few: int | None) -> Engine:
        request = {
            "handle": self._handle,
            "asked": asked,
            "few": few,
            "precision": context.precision,
            "performance_mode": context.performance_mode,
        }
        try:
            reply, _ = self._client.call("start", request)
        except DeviceError as error:
            if error.kind == "unsupported":
                error.hint = f"--device {context.devices[0]},cpu falls back to the CPU"
            if len(context.devices) == 1:
                raise
            return self._here().start(context, asked, few)
        if context.threads not in (None, self._client.hello["threads"]):
            note("--threads has no effect: the service has its own")
        # With twice its workers' worth of batches sent, it never waits for the next.
        plan = Plan(*reply["plan"])
        plan = plan._replace(device=str(context.devices[0]), workers=2 * plan.workers)
        registry.announce(context, plan.device, plan.runs_on, [])
        return _Remote(self._client, reply["handle"], plan, self._facts, context.priority)


class _Remote(Engine):
    def __init__(
        self, client: Client, handle: int, plan: Plan, facts: Facts, priority: str | None
    ) -> None:
        self.plan = plan
        self._client, self._facts = client, facts
        self._request = {"handle": handle, "priority": priority}

    def classify(
        self, batch: Sequence[Source], contents: Sequence[bytes | None], asked: Asked
    ) -> list[Result]:
        results: dict[int, Result] = {}
        waiting: dict[int, bytes] = {}

        def send() -> None:
            request = {**self._request, "asked": asked}
            _, (answers,) = self._client.call("classify", request, list(waiting.values()))
            for number, (top, *rest) in zip(waiting, json.loads(answers), strict=True):
                results[number] = Result(
                    batch[number].path, tuple(Prediction(*p) for p in top), *rest
                )
            waiting.clear()

        size = 0
        for number, (source, data) in enumerate(zip(batch, contents)):
            try:
                waiting[number] = data = reading.whole(source, data, self._facts.max_bytes)
            except ImageError as error:
                results[number] = Result(source.path, (), str(error), error.kind)
                continue
            if (size := size + len(data)) > _MOST_BYTES_A_CALL:
                send()
                size = 0
        if waiting:
            send()
        return [results[number] for number in range(len(batch))]

    def close(self) -> None:
        self._client.close()
