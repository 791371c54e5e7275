"""The service as a device like any other: graphs and tensors go over, and tensors come back."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from infer_cli.devices import interface
from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Config, Device, Executable, Refusal, Tensors, Timing
from infer_cli.devices.service import tensors
from infer_cli.devices.service.client import Client
from infer_cli.devices.service.wire import Block, Message, Received
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note


class Service(Device):
    """A proxy for the device that `infer-cli serve` hosts."""

    def __init__(self, info: DeviceInfo) -> None:
        self._client = Client(info)
        fields = self._client.hello["description"]
        hosted = interface.Description(**fields | {"precisions": tuple(fields["precisions"])})
        detail = f"process {self._client.hello['pid']}, hosting {hosted.name}: {hosted.detail}"
        # There is no model cache here, since the service keeps one for its device.
        hosted = replace(hosted, dynamic_shapes=True, priorities=True, model_cache=False)
        self.description = replace(hosted, name="service", detail=detail)

    def status(self) -> str:
        try:
            return str(self._client.call("status", {})[0]["status"])
        except DeviceError:
            return "offline"

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        _, (refusals,) = self._call_with_graph("refusals", graph, config)
        return [Refusal(*refusal) for refusal in json.loads(refusals)]

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        if config.threads not in (usable_cpus(), self._client.hello["threads"]):
            note("the service has its own threads, so --threads reaches only the decoding")
        reply, _ = self._call_with_graph("prepare", graph, config)
        return _ServiceExecutable(self._client, reply, config.priority)

    def _call_with_graph(self, op: str, graph: Graph, config: Config) -> Received:
        """Offer the graph's digest first, and send the graph only if the service lacks it."""
        request = {"digest": graph.digest, "config": asdict(config)}
        reply, blocks = self._client.call(op, request)
        if not reply.get("send"):
            return reply, blocks
        request |= {"name": graph.name}
        if not isinstance(model := graph.onnx_source(), Path):
            return self._client.call(op, request, [model])
        received = self._client.call(op, request | {"path": os.path.abspath(model)})
        graph.onnx_source()  # Raises if the file was replaced meanwhile.
        return received


class _ServiceExecutable(interface.RemoteExecutable):
    """A handle on a model that the service has prepared."""

    def __init__(self, client: Client, reply: Message, priority: str | None) -> None:
        self._client = client
        self._request = {"handle": reply["handle"], "priority": priority}
        self.device, self.precision = reply["device"], reply["precision"]

    def run(self, inputs: Tensors) -> Tensors:
        blocks: list[Block] = []
        request = {**self._request, "inputs": tensors.pack(dict(inputs), blocks)}
        _, (layout, *results) = self._client.call("run", request, blocks)
        outputs: Tensors = tensors.unpack(json.loads(layout), iter(results))
        return outputs

    def timings(self) -> list[Timing] | None:
        timings = json.loads(self._client.call("timings", self._request)[1][0])
        return None if timings is None else [Timing(*timing) for timing in timings]

    def close(self) -> None:
        with suppress(DeviceError):
            self._client.call("release", self._request)
