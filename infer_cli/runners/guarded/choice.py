"""`Choice`: the stages of a guarded job, as plain values. The cache and resume state hold one."""

from dataclasses import asdict
from typing import Any, NamedTuple

from infer_cli.precision.close_calls import Margins


class Engine(NamedTuple):
    """How a stage is computed."""

    device: str
    precision: str  # Of whatever the graph computes in float.
    batch_size: int
    int8: bool = False  # Whether the graph is the one that `--fast` has quantised.

    @property
    def name(self) -> str:
        return "int8" if self.int8 else self.precision


class Choice(NamedTuple):
    """The quick stages in order, and the engine that runs in fp32 what they leave."""

    quick: list[tuple[Engine, Margins]]
    reference: Engine
    simd: bool  # Whether the quick stages get pixels from the SIMD resize.

    @property
    def engines(self) -> list[Engine]:
        return [*(engine for engine, _ in self.quick), self.reference]

    def to_json(self) -> dict[str, Any]:
        quick = [engine._asdict() | {"margins": asdict(margins)} for engine, margins in self.quick]
        return {"quick": quick, "reference": self.reference._asdict(), "simd": self.simd}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Choice":
        def engine(entry: dict[str, Any]) -> Engine:
            return Engine(*(entry[field] for field in Engine._fields))

        quick = [(engine(entry), Margins(**entry["margins"])) for entry in value["quick"]]
        return cls(quick, engine(value["reference"]), value["simd"])
