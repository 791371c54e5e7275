"""What the cases are written with: ways to run graphs on the device, and to check the results."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infer_cli.devices import choosing
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Config, Device
from infer_cli.devices.model import Model
from infer_cli.devices.registry import DriverBug
from infer_cli.devices.tiny_graphs import add_graph
from infer_cli.errors import DeviceError, Error
from infer_cli.formats.graph import Graph, shape_text
from infer_cli.support.arrays import Array

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2}
"""The largest error allowed in a result, as a fraction of its largest value."""


class CaseFailed(Exception):
    """The device did something wrong."""


class CaseSkipped(Exception):
    """The case does not apply to the device."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise CaseFailed(message)


class Harness:
    """The device under test. Each case gets a new harness, whose `cleanup` runs when it ends.

    As in unittest, a group of cases is a subclass whose methods are named `test_...`.
    """

    def __init__(self, device: Device, info: DeviceInfo, context: Context) -> None:
        self.device, self.info, self.context, self.cleanup = device, info, context, ExitStack()
        self.description, precisions = device.description, device.description.precisions
        self.precision = "fp32" if "fp32" in precisions else precisions[0]
        self._generator = np.random.default_rng(0)

    def skip_unless(self, supported: object, feature: str) -> None:
        if not supported:
            raise CaseSkipped(f"the device has no {feature}")

    def config(self, **overrides: Any) -> Config:
        default = choosing.configure(self.device, self.context)
        return replace(replace(default, precision=self.precision), **overrides)

    def build(self, graph: Graph, **overrides: Any) -> Model:
        prepared = choosing.prepare_on(self.device, self.info, graph, self.config(**overrides))
        return self.cleanup.enter_context(Model(graph, prepared))

    def build_add(self, shape: str = "2,3", **overrides: Any) -> Model:
        return self.build(add_graph(shape), **overrides)

    def temporary_folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))

    def random(self, *shape: int) -> Array:
        return np.asarray(self._generator.normal(size=shape), np.float32)

    def check(self, outputs: Sequence[Any], expected: Sequence[Any], precision: str = "") -> None:
        """Compare the outputs' types, shapes and values with the expected ones."""
        tolerance = TOLERANCES[precision or self.precision]
        for number, (got, want) in enumerate(zip(outputs, map(np.asarray, expected), strict=True)):
            name = f"output {number} in {precision}" if precision else f"output {number}"
            expect(isinstance(got, np.ndarray), f"{name} is a {type(got).__name__}, not an array")
            expect(got.dtype == want.dtype, f"{name} is {got.dtype}, not {want.dtype}")
            shapes = f"{shape_text(got.shape)}, not {shape_text(want.shape)}"
            expect(got.shape == want.shape, f"{name} has shape {shapes}")
            peak = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
            allowed = tolerance * peak if want.dtype.kind == "f" else 0
            wrong = ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
            if wrong.any():
                index = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
                count = f"{wrong.sum()} of {wrong.size} places"
                example = f"{got[index]!s} at {list(index)} should be {want[index]!s}"
                raise CaseFailed(f"{name} is wrong in {count}: {example}")

    def check_add(self, model: Model, *shape: int, precision: str = "") -> None:
        """Check that the model adds two random arrays of this shape."""
        a, b = self.random(*shape), self.random(*shape)
        self.check(model.predict([a, b]), [a + b], precision)

    @contextmanager
    def rejects(self, what: str, kind: str | None = None) -> Iterator[None]:
        """Check that the block raises one of our errors, and that the device works afterwards."""
        try:
            yield
        except DriverBug:
            raise
        except Error as error:
            got = error.kind if isinstance(error, DeviceError) else type(error).__name__
            expect(kind in (None, got), f"{what} gave an error of the kind {got}, not {kind}")
            expect(str(error).strip(), f"{what} gave an error without a message")
        else:
            raise CaseFailed(f"{what} was accepted")
        self.check_add(self.build_add(), 2, 3)


class Case(NamedTuple):
    """One test of a device. `run` is called with a new instance of `harness`."""

    name: str
    run: Callable[[Any], None]
    harness: type[Harness] = Harness


def cases_of(*groups: type[Harness]) -> Iterator[Case]:
    """Yield a case for each test method, in order. `Shapes.test_fixed` is named shapes/fixed."""
    for group in groups:
        for name, method in vars(group).items():
            if name.startswith("test_"):
                words = name.removeprefix("test_").replace("_", "-")
                yield Case(f"{group.__name__.lower()}/{words}", method, group)
