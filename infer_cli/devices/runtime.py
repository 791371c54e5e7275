"""The only place that imports onnxruntime, and what its sessions have in common."""

import os
import re
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at import.

import onnxruntime

from infer_cli.devices.interface import Config, Executable, Tensors, Timing
from infer_cli.errors import DeviceError, ModelError
from infer_cli.graph import Graph

VERSION: str = onnxruntime.__version__

_FATAL_ONLY = 4  # Errors reach us as exceptions, and need not be logged as well.


def can_open(path: Path) -> bool:
    """onnxruntime takes only names that are UTF-8."""
    return os.fsencode(path).decode(errors="replace") == str(path)


def session_options(config: Config, optimize: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Each caller of run() is itself one of the threads that work on it.
    options.intra_op_num_threads = max(1, config.threads - config.streams + 1)
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_profiling = config.profile
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def simplified(model: bytes, name: str) -> bytes:
    """The model after those optimisations that leave it standard ONNX."""
    import tempfile

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "model.onnx"))
        try:
            onnxruntime.InferenceSession(
                model,
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=["MatMulAddFusion"],
            )
        except Exception as error:
            raise _explain_load_failure(name, error) from error
        return path.read_bytes()


class Session(Executable):
    def __init__(self, graph: Graph, model: Path | bytes, options: Any, provider: str) -> None:
        self._output_names = [output.name for output in graph.outputs]
        if isinstance(model, Path) and not can_open(model):
            model = graph.to_onnx().SerializeToString()
        if options.enable_profiling:
            import tempfile

            self._scratch = tempfile.TemporaryDirectory()
            options.profile_file_prefix = os.path.join(self._scratch.name, "profile")
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=[provider], enable_fallback=False
            )
        except Exception as error:  # Its exceptions share no base of their own.
            raise _explain_load_failure(graph._origin.name, error) from error

    def run(self, inputs: Tensors) -> Tensors:
        try:
            outputs = self._session.run(self._output_names, inputs)
        except Exception as error:
            raise DeviceError(f"the model failed while running: {_reason(error)}") from error
        return dict(zip(self._output_names, outputs))

    def timings(self) -> list[Timing]:
        import json

        with open(self._session.end_profiling(), errors="replace") as file:
            events = json.load(file, strict=False)
        ran = (event for event in events if event["name"].endswith("_kernel_time"))
        timings = (Timing(event["args"]["op_name"], event["dur"] / 1e6) for event in ran)
        # These three take the time of the nodes inside them, which are listed too.
        return [timing for timing in timings if timing.operator not in ("If", "Loop", "Scan")]

    def close(self) -> None:
        self._session = None


def _explain_load_failure(name: str, error: Exception) -> ModelError:
    reason = _reason(error)
    if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", reason):
        return ModelError(
            f"{name} has IR version {found[1]}, but onnxruntime {VERSION} reads up to {found[2]}",
            hint="upgrade onnxruntime, or have infer-cli convert write it with an older version",
        )
    if found := re.search(r"Opset (\d+) is under development.* opset (\d+)", reason):
        return ModelError(
            f"{name} uses opset {found[1]}, but onnxruntime {VERSION} runs up to {found[2]}",
            hint=f"upgrade onnxruntime, or export the model with opset_version={found[2]}",
        )
    return ModelError(f"onnxruntime {VERSION} cannot load {name}: {reason}")


def _reason(error: Exception) -> str:
    """The message, without onnxruntime's status codes and C++ source positions."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    return re.sub(r"\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)? ", "", text)
