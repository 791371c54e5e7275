"""The cuda device without a card: PyTorch's CPU, and the kernels built as C++."""

import contextlib
import ctypes

import kernels_as_cpp
import torch

from infer_cli.devices import nvidia, registry
from infer_cli.devices.cuda import card
from infer_cli.devices.cuda.program import Compiler
from infer_cli.driver import Description, Device


def install(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "cuda", "no_card:NoCard")
    monkeypatch.setattr(nvidia, "may_have_card", lambda: True)
    monkeypatch.setattr(nvidia, "card_count", lambda: 1)
    monkeypatch.setattr(card, "make_current", lambda device: None)
    monkeypatch.setattr(card, "holds", lambda tensor: True)
    monkeypatch.setattr(card, "current_stream", lambda device: 0)
    monkeypatch.setattr(card, "pin", lambda memory: lambda: None)
    monkeypatch.setattr(card, "Stream", Stream)
    monkeypatch.setattr(card, "Module", Module)
    monkeypatch.setattr("infer_cli.runners.cuda.runner._USUAL_BATCH", 8)


class Module:
    def __init__(self, source, device):
        self._library = kernels_as_cpp.built(source)

    def launch(self, stream, *arguments):
        kernels_as_cpp.launch(self._library, *arguments)


class Stream:
    handle, current = 0, contextlib.nullcontext
    upload = download = staticmethod(ctypes.memmove)
    zero = staticmethod(kernels_as_cpp.zero)

    def __init__(self, device):
        pass

    def wait(self):
        pass


class NoCard(Device):
    description = Description(
        name="cuda", vendor="tests", type="gpu", precisions=("fp16", "fp32"), dynamic_shapes=True
    )

    def __init__(self, info):
        super().__init__(info)
        self._compiler = Compiler(torch.device("cpu"))

    def refusals(self, graph, config):
        return self._compiler.refusals(graph)

    def prepare(self, graph, config, export_to=None):
        return self._compiler.prepare(graph, config)
