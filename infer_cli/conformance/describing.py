"""Cases on what a device says of itself, and on the models that it has to turn down."""

import tracemalloc

import numpy as np
import onnx

from infer_cli.conformance import graphs
from infer_cli.conformance.trial import CASES, Case, Trial, case, expect
from infer_cli.devices import registry
from infer_cli.devices.context import PERFORMANCE_MODES, PRECISIONS, PRIORITIES, DeviceInfo
from infer_cli.devices.interface import STATUSES, TYPES


@case("identity")
def name(trial: Trial) -> None:
    expect(isinstance(trial.offers.name, str) and trial.offers.name.strip(), "it has no name")


@case("identity")
def vendor(trial: Trial) -> None:
    expect(isinstance(trial.offers.vendor, str) and trial.offers.vendor.strip(), "it has no vendor")


@case("identity")
def kind(trial: Trial) -> None:
    expect(trial.offers.type in TYPES, f"the type {trial.offers.type!r} is none of {TYPES}")


@case("identity")
def status(trial: Trial) -> None:
    expect((found := trial.device.status()) in STATUSES[:2], f"its status is {found!r}")


@case("identity")
def same_when_opened_again(trial: Trial) -> None:
    again = registry.open_device(trial.info).description
    expect(again == trial.offers, f"it was {trial.offers}, and is now {again}")


@case("identity")
def number_out_of_range(trial: Trial) -> None:
    trial.needs(trial.info.kind != "service", "numbers")
    with trial.rejects("device number 9999", "unavailable"):
        registry.open_device(DeviceInfo(trial.info.name, 9999, trial.info.options)).status()


@case("capabilities")
def precisions(trial: Trial) -> None:
    offered = trial.offers.precisions
    expect(offered and set(offered) <= set(PRECISIONS), f"{offered} are not among {PRECISIONS}")
    for precision in offered:
        trial.adds(trial.adder(precision=precision), 2, 3, precision=precision)


@case("capabilities")
def every_performance_mode(trial: Trial) -> None:
    trial.needs(trial.offers.performance_modes, "performance modes")
    for mode in PERFORMANCE_MODES:
        trial.adds(trial.adder(performance_mode=mode), 2, 3)


@case("capabilities")
def every_priority(trial: Trial) -> None:
    trial.needs(trial.offers.priorities, "priorities")
    for priority in PRIORITIES:
        trial.adds(trial.adder(priority=priority), 2, 3)


@case("capabilities")
def takes_add(trial: Trial) -> None:
    refusals = trial.device.refusals(graphs.adding(), trial.config())
    expect(not refusals, f"the suite is built on Add, which it refuses: {refusals}")


@case("capabilities")
def names_each_unknown_node(trial: Trial) -> None:
    text = (
        "(float[2] a) => (float[2] y) { b = nobody.Frob(a)  c = Add(b, b)  y = nobody.Twiddle(c) }"
    )
    model = graphs.spelt(text)
    for node in model.graph.node:
        node.name = f"the {node.op_type}"
    trial.needs(trial.info.kind != "ort", "list of operators before loading")
    refusals = trial.device.refusals(graphs.loaded(model), trial.config())
    found = sorted((r.operator, r.node) for r in refusals if r.operator != "Add")
    expect(found == [("Frob", "the Frob"), ("Twiddle", "the Twiddle")], f"it lists {found}")
    expect(all(refusal.reason for refusal in refusals), "a refusal has no reason")


@case("capabilities")
def validation_allocates_nothing(trial: Trial) -> None:
    """The tensors of this graph would take 12 TiB."""
    graph = graphs.adding("1048576,1048576")
    trial.device.refusals(graphs.adding(), trial.config())  # Its imports are not counted.
    tracemalloc.start()
    try:
        trial.device.refusals(graph, trial.config())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    expect(peak < 16 << 20, f"it took {peak >> 20} MiB")


@case("capabilities")
def timings(trial: Trial) -> None:
    trial.adds(model := trial.adder(profile=True), 2, 3)
    found = model.executable.timings()
    trial.needs(found is not None, "profile")
    expect(found and all(t.operator and t.seconds >= 0 for t in found), f"it recorded {found}")


_INVALID = {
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


def _invalid(name: str, model: onnx.ModelProto) -> Case:
    def run(trial: Trial) -> None:
        graph = graphs.loaded(model)
        with trial.rejects("the invalid model"):
            trial.build(graph)

    return Case(f"invalid-model/{name}", run)


_short = graphs.spelt("(float[64] a) => (float[64] y) { y = Add(a, w) }", w=np.ones(64, np.float32))
_short.graph.initializer[0].raw_data = bytes(100)
_untyped = graphs.spelt("(float[2] a) => (float[2] y) { y = Add(a, a) }")
_untyped.graph.input[0].type.tensor_type.elem_type = 999
CASES += [_invalid(name, graphs.spelt(text)) for name, text in _INVALID.items()]
CASES += [_invalid("weights-cut-short", _short), _invalid("type-out-of-range", _untyped)]
