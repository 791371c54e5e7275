"""The `cuda` device. It checks for a card and its libraries before it imports PyTorch."""

import sys
from pathlib import Path

from infer_cli.devices import nvidia
from infer_cli.devices.context import DeviceInfo, unavailable
from infer_cli.devices.interface import Config, Description, Device, Executable, Refusal
from infer_cli.errors import DeviceError, install_hint
from infer_cli.formats.graph import Graph


class Cuda(Device):
    """One NVIDIA card."""

    def __init__(self, info: DeviceInfo) -> None:
        if ":" in info.name or info.options:
            raise DeviceError("cuda takes a card's number, and no options", "invalid_config")
        if part := nvidia.missing_package():
            raise unavailable(info, f"{part} is not installed", install_hint("cuda"))
        if not (count := nvidia.card_count()):
            remedy = "check nvidia-smi, and CUDA_VISIBLE_DEVICES"
            raise unavailable(info, "NVIDIA's driver is missing or finds no card", remedy)
        if info.device_id >= count:
            raise unavailable(info, f"the last card is number {count - 1}", "use that")
        if "torch" not in sys.modules:
            nvidia.start_context(info.device_id)
        import torch

        from infer_cli.devices.cuda.program import Compiler

        if not torch.cuda.is_available():
            reason = f"the driver is too old for PyTorch's CUDA {torch.version.cuda}"
            raise unavailable(info, reason, "upgrade NVIDIA's driver")
        card = torch.cuda.get_device_properties(info.device_id)
        self._compiler = Compiler(torch.device("cuda", info.device_id))
        self.description = Description(
            name="cuda",
            vendor="NVIDIA",
            type="gpu",
            detail=f"{card.name}, {card.total_memory >> 30} GiB, PyTorch {torch.__version__}",
            precisions=("fp16", "fp32"),
            dynamic_shapes=True,
        )

    def count(self) -> int:
        return nvidia.card_count()

    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        return self._compiler.refusals(graph)

    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        return self._compiler.prepare(graph, config)
