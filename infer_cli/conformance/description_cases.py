"""Cases that check a device's description of itself, and that it rejects invalid models."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from infer_cli.conformance.harness import Case, Harness, cases_of, expect
from infer_cli.devices import registry
from infer_cli.devices.context import PERFORMANCE_MODES, PRECISIONS, PRIORITIES, DeviceInfo
from infer_cli.devices.interface import TYPES
from infer_cli.devices.tiny_graphs import add_graph, parse_model, to_graph


class Identity(Harness):
    """The device's name, type and number."""

    def test_name(self) -> None:
        expect(isinstance(name := self.description.name, str) and name.strip(), "it has no name")

    def test_vendor(self) -> None:
        vendor = self.description.vendor
        expect(isinstance(vendor, str) and vendor.strip(), "it has no vendor")

    def test_kind(self) -> None:
        expect((kind := self.description.type) in TYPES, f"the type {kind!r} is none of {TYPES}")

    def test_status(self) -> None:
        status = self.device.status()
        expect(status in ("available", "busy"), f"its status is {status!r}")

    def test_same_when_opened_again(self) -> None:
        again = registry.open_device(self.info).description
        expect(again == self.description, f"it was {self.description}, and is now {again}")

    def test_number_out_of_range(self) -> None:
        self.skip_unless(self.info.kind != "service", "numbers")
        with self.rejects("device number 9999", "unavailable"):
            registry.open_device(DeviceInfo(self.info.name, 9999, self.info.options)).status()


class Capabilities(Harness):
    """The device does what its description offers, and says what it cannot run."""

    def test_precisions(self) -> None:
        offered = self.description.precisions
        are_known = offered and set(offered) <= set(PRECISIONS)
        expect(are_known, f"{offered} are not among {PRECISIONS}")
        for precision in offered:
            self.check_add(self.build_add(precision=precision), 2, 3, precision=precision)

    def test_every_performance_mode(self) -> None:
        self.skip_unless(self.description.performance_modes, "performance modes")
        for mode in PERFORMANCE_MODES:
            self.check_add(self.build_add(performance_mode=mode), 2, 3)

    def test_every_priority(self) -> None:
        self.skip_unless(self.description.priorities, "priorities")
        for priority in PRIORITIES:
            self.check_add(self.build_add(priority=priority), 2, 3)

    def test_takes_add(self) -> None:
        refusals = self.device.refusals(add_graph(), self.config())
        expect(not refusals, f"the suite is built on Add, which it refuses: {refusals}")

    def test_names_each_unknown_node(self) -> None:
        nodes = "b = nobody.Frob(a)  c = Add(b, b)  y = nobody.Twiddle(c)"
        model = parse_model(f"(float[2] a) => (float[2] y) {{ {nodes} }}")
        for node in model.graph.node:
            node.name = f"the {node.op_type}"
        self.skip_unless(self.info.kind != "ort", "list of operators before loading")
        refusals = self.device.refusals(to_graph(model), self.config())
        named = sorted((r.operator, r.node) for r in refusals if r.operator != "Add")
        expect(named == [("Frob", "the Frob"), ("Twiddle", "the Twiddle")], f"it lists {named}")
        expect(all(refusal.reason for refusal in refusals), "a refusal has no reason")

    def test_validation_allocates_nothing(self) -> None:
        graph = add_graph("1048576,1048576")  # Its tensors would take 12 TiB.
        self.device.refusals(add_graph(), self.config())  # So that imports are not counted.
        tracemalloc.start()
        try:
            self.device.refusals(graph, self.config())
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        expect(peak < 16 << 20, f"it took {peak >> 20} MiB")

    def test_timings(self) -> None:
        self.check_add(model := self.build_add(profile=True), 2, 3)
        timings = model.executable.timings()
        self.skip_unless(timings is not None, "profile")
        are_valid = timings and all(timing.operator and timing.seconds >= 0 for timing in timings)
        expect(are_valid, f"it recorded {timings}")


_INVALID_MODELS = {
    "no-nodes": "(float[2] a) => (float[2] y) { }",
    "missing-tensor": "(float[2] a) => (float[2] y) { y = Add(a, b) }",
    "output-never-made": "(float[2] a) => (float[2] y) { z = Add(a, a) }",
    "too-few-operands": "(float[2] a) => (float[2] y) { y = Add(a) }",
    "cycle": "(float[2] a) => (float[2] y) { z = Add(a, y)  y = Add(a, z) }",
    "tensor-made-twice": "(float[2] a) => (float[2] y) { y = Add(a, a)  y = Add(a, a) }",
    "unknown-operator": "(float[2] a) => (float[2] y) { y = Frob(a) }",
    "unknown-domain": "(float[2] a) => (float[2] y) { y = nobody.Add(a, a) }",
    "unknown-attribute": "(float[2] a) => (float[2] y) { y = Add<frob=1>(a, a) }",
    "mixed-types": "(float[2] a, int32[2] b) => (float[2] y) { y = Add(a, b) }",
    "shapes-that-do-not-fit": "(float[2] a, float[3] b) => (float[3] y) { y = Add(a, b) }",
}


def _check_rejected(model: onnx.ModelProto, harness: Harness) -> None:
    graph = to_graph(model)
    with harness.rejects("the invalid model"):
        harness.build(graph)


def cases() -> Iterator[Case]:
    yield from cases_of(Identity, Capabilities)
    models = {name: parse_model(text) for name, text in _INVALID_MODELS.items()}
    text = "(float[64] a) => (float[64] y) { y = Add(a, w) }"
    models["weights-cut-short"] = parse_model(text, w=np.ones(64, np.float32))
    models["weights-cut-short"].graph.initializer[0].raw_data = bytes(100)
    models["type-out-of-range"] = parse_model("(float[2] a) => (float[2] y) { y = Add(a, a) }")
    models["type-out-of-range"].graph.input[0].type.tensor_type.elem_type = 999
    for name, model in models.items():
        yield Case(f"invalid-model/{name}", partial(_check_rejected, model))
