"""The runner that only reads files, and has the service decode and classify them."""

import json
import os
from collections.abc import Sequence
from dataclasses import fields

from infer_cli.devices import registry
from infer_cli.devices.context import Context
from infer_cli.devices.service.client import Client
from infer_cli.errors import DeviceError
from infer_cli.runners.loop import LoopRunner
from infer_cli.runners.runner import BatchPlan, RunOptions, SpecInfo
from infer_cli.sources.source import BytesSource, FailedSource, Source
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import Prediction, Result
from infer_cli.support.notes import note

_MOST_BYTES_A_CALL = 256 << 20


class RemoteSpec:
    """A Spec that the service has resolved, and keeps for this client."""

    def __init__(self, client: Client, options: ModelOptions) -> None:
        values = {field.name: getattr(options, field.name) for field in fields(options)}
        values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
        # Options that are not set stay out, since a service of an earlier release may lack them.
        values = {k: v for k, v in values.items() if v is not None and k != "key_file"}
        values.pop("model", None)
        model = os.fspath(options.model_or_default)  # type: ignore[arg-type]  # No Graph is sent.
        request = {"model": model, "folder": os.getcwd(), "choices": values}
        reply, (info,) = client.call("open", request, [] if options.key is None else [options.key])
        self.client, self.handle, self.info = client, reply["handle"], SpecInfo(**json.loads(info))


def resolve_in_service(options: ModelOptions, context: Context) -> RemoteSpec | None:
    """Have the first device, a service, load the model. None means to load it in this process."""
    registry.candidates(context.devices)  # This refuses a misspelt device.
    names = (options.model, options.recipe, options.labels, options.classes_file, options.groups)
    paths = (os.path.abspath(name) for name in names if isinstance(name, str | os.PathLike))
    if any(path.startswith(("/dev/fd/", "/dev/std", "/proc/")) for path in paths):
        return None  # Only this process can open those. The service then gets tensors.
    try:
        return RemoteSpec(Client(context.devices[0]), options)
    except DeviceError:
        if len(context.devices) == 1:
            raise
        return None  # Starting a local runner goes down the list of devices, and says why.


class ServiceRunner(LoopRunner):
    def __init__(
        self, spec: RemoteSpec, context: Context, options: RunOptions, count: int | None
    ) -> None:
        request = {"handle": spec.handle, "asked": options, "few": count}
        request |= {"precision": context.precision, "performance_mode": context.performance_mode}
        try:
            reply, _ = spec.client.call("start", request)
        except DeviceError as error:
            if error.kind == "unsupported":
                error.hint = f"--device {context.devices[0]},cpu falls back to the CPU"
            raise
        if context.threads not in (None, spec.client.hello["threads"]):
            note("--threads has no effect: the service has its own")
        # With two batches sent for each of its workers, the service never waits for the next.
        plan = BatchPlan(*reply["plan"])
        plan = plan._replace(device=str(context.devices[0]), workers=2 * plan.workers)
        registry.announce(context, plan.device, plan.runs_on, [])
        super().__init__(plan, options)
        self._spec = spec
        self._request = {"handle": reply["handle"], "priority": context.priority}

    def classify(self, batch: Sequence[Source], options: RunOptions) -> list[Result]:
        results: dict[int, Result] = {}
        unsent: dict[int, bytes] = {}

        def send() -> None:
            request = {**self._request, "asked": options}
            _, (answers,) = self._spec.client.call("classify", request, list(unsent.values()))
            for number, (top, *rest) in zip(unsent, json.loads(answers), strict=True):
                ranking = tuple(Prediction(*prediction) for prediction in top)
                results[number] = Result(batch[number].name, ranking, *rest)
            unsent.clear()

        for number, source in enumerate(batch):
            match source.loaded(self._spec.info.max_bytes):
                case FailedSource(error=error):
                    results[number] = Result(source.name, (), str(error), error.kind)
                case BytesSource(data=data):
                    unsent[number] = data
            if sum(map(len, unsent.values())) > _MOST_BYTES_A_CALL:
                send()
        if unsent:
            send()
        return [results[number] for number in range(len(batch))]

    def release(self) -> None:
        self._spec.client.close()
