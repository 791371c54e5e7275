"""What every case is given: the device, ways to run on it, and ways to judge the outcome."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infer_cli.conformance import graphs
from infer_cli.devices import choosing
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Config, Device
from infer_cli.devices.model import Model
from infer_cli.devices.registry import DriverBug
from infer_cli.errors import DeviceError, Error
from infer_cli.formats.graph import Graph, shape_text
from infer_cli.support.arrays import Array

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
"""The greatest error in a result, as a share of its greatest value."""


class Failure(Exception):
    pass


class Skip(Exception):
    pass


class Case(NamedTuple):
    name: str
    run: Callable[["Trial"], None]


CASES: list[Case] = []


def case(group: str) -> Callable[[Callable[["Trial"], None]], Callable[["Trial"], None]]:
    def register(function: Callable[[Trial], None]) -> Callable[[Trial], None]:
        CASES.append(Case(f"{group}/{function.__name__.replace('_', '-')}", function))
        return function

    return register


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


class Trial:
    def __init__(self, device: Device, info: DeviceInfo, context: Context, held: ExitStack) -> None:
        self.device, self.info, self.context, self._held = device, info, context, held
        self.offers = device.description
        self.precision = "fp32" if "fp32" in self.offers.precisions else self.offers.precisions[0]
        self._random = np.random.default_rng(0)

    def needs(self, has: object, what: str) -> None:
        if not has:
            raise Skip(f"the device has no {what}")

    def config(self, **settings: Any) -> Config:
        usual = choosing.configure(self.device, self.context)
        return replace(replace(usual, precision=self.precision), **settings)

    def build(self, graph: Graph, **settings: Any) -> Model:
        chosen = choosing.prepare(self.device, self.info, graph, self.config(**settings))
        return self._held.enter_context(Model(graph, chosen))

    def folder(self) -> Path:
        return Path(self._held.enter_context(tempfile.TemporaryDirectory()))

    def values(self, *shape: int) -> Array:
        return np.asarray(self._random.normal(size=shape), np.float32)

    def same(self, got: Sequence[Any], want: Sequence[Any], precision: str | None = None) -> None:
        tolerance = TOLERANCES[precision or self.precision]
        for number, (ours, theirs) in enumerate(zip(got, map(np.asarray, want), strict=True)):
            which = f"output {number}" + (f" in {precision}" if precision else "")
            expect(
                isinstance(ours, np.ndarray), f"{which} is a {type(ours).__name__}, not an array"
            )
            expect(ours.dtype == theirs.dtype, f"{which} is {ours.dtype}, not {theirs.dtype}")
            shapes = shape_text(ours.shape), shape_text(theirs.shape)
            expect(ours.shape == theirs.shape, "{} has shape {}, not {}".format(which, *shapes))
            peak = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0)
            allowed = tolerance * peak if theirs.dtype.kind == "f" else 0
            wrong = ~np.isclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True)
            if wrong.any():
                place = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
                raise Failure(
                    f"{which} is wrong in {wrong.sum()} of {wrong.size} places: "
                    f"{ours[place]!s} at {list(place)} should be {theirs[place]!s}"
                )

    def adds(self, model: Model, *shape: int, precision: str | None = None) -> None:
        a, b = self.values(*shape), self.values(*shape)
        self.same(model.predict([a, b]), [a + b], precision)

    def adder(self, shape: str = "2,3", **settings: Any) -> Model:
        return self.build(graphs.adding(shape), **settings)

    @contextmanager
    def rejects(self, what: str, kind: str | None = None) -> Iterator[None]:
        """The block has to raise one of our errors, and the device has to work afterwards."""
        try:
            yield
        except DriverBug:
            raise
        except Error as error:
            found = error.kind if isinstance(error, DeviceError) else type(error).__name__
            expect(kind in (None, found), f"{what} gave an error of the kind {found}, not {kind}")
            expect(str(error).strip(), f"{what} gave an error without a message")
        else:
            raise Failure(f"{what} was accepted")
        self.adds(self.adder(), 2, 3)
