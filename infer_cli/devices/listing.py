"""The report of `infer-cli devices`. docs/formats.md describes its JSON keys."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

from infer_cli.devices import registry
from infer_cli.devices.context import DeviceInfo
from infer_cli.errors import Error
from infer_cli.support.tables import align
from infer_cli.support.text import printable

_FEATURES = ("dynamic_shapes", "performance_modes", "priorities", "model_cache")


def survey() -> dict[str, Any]:
    """Try to open every device, and look for faults in onnxruntime's installation."""
    return {"devices": list(_device_entries()), "problems": _installation_problems()}


def _device_entries() -> Iterator[dict[str, Any]]:
    names = [name for name in registry.BUILT_IN if name != "ort"]
    with suppress(Exception):  # If OpenVINO is missing or broken, its own entry will say so.
        from infer_cli.devices.openvino.targets import accelerators

        after = names.index("openvino") + 1
        names[after:after] = [f"openvino:{kind}" for kind in accelerators()]
    try:
        from infer_cli.devices import providers

        names += [f"ort:{name}" for name in providers.known_providers() if name != "CANN"]
    except (ImportError, AttributeError):  # onnxruntime is broken, as cpu's entry will say.
        pass
    for name in (*names, *registry.plugins()):
        number, count = 0, 1
        while number < count:
            entry: dict[str, Any] = {"device": str(info := DeviceInfo(name, number))}
            try:
                device = registry.open_device(info)
                entry |= {"status": device.status(), **asdict(device.description)}
                count = device.count()
            except Exception as error:  # A plugin may raise anything.
                reason = str(error).removeprefix(f"{info} is unavailable: ")
                remedy = error.hint if isinstance(error, Error) else "tell the driver's makers"
                entry |= {"status": "unavailable", "reason": reason, "remedy": remedy}
            yield entry
            number += 1


def _installation_problems() -> list[dict[str, str]]:
    """Detect mixed builds of onnxruntime. All have the same files, so each overwrites the last."""
    owners: dict[str, dict[str, str]] = {}
    for package in metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        core = "onnxruntime/__init__.py"
        if "onnxruntime" in name and core in (package.read_text("RECORD") or ""):
            path = os.path.realpath(str(package.locate_file(core)))
            owners.setdefault(path, {})[name] = package.version
    if owners:
        path, packages = next(iter(owners.items()))  # Only the first on the path is imported.
        wanted = next((name for name in sorted(packages) if name != "onnxruntime"), "onnxruntime")
        repair = f"pip uninstall -y {' '.join(sorted(packages))} && pip install {wanted}"
        if wanted == "onnxruntime-cann":
            repair += ' "numpy<2"'
        names = " and ".join(f"{name} {packages[name]}" for name in sorted(packages))
        if len(packages) > 1:
            return [{"problem": f"{names} are installed over each other", "remedy": repair}]
        if not os.path.exists(path):
            return [{"problem": f"{names} has lost its files", "remedy": repair}]
    return []


def to_text(report: dict[str, Any]) -> str:
    rows = []
    for entry in sorted(report["devices"], key=lambda entry: entry["status"] == "unavailable"):
        if entry["status"] == "unavailable":
            summary, extra = entry["reason"], entry["remedy"] and f"remedy: {entry['remedy']}"
        else:
            features = [name.replace("_", " ") for name in _FEATURES if entry[name]]
            summary = ", ".join(filter(None, (entry["type"], entry["vendor"], entry["detail"])))
            extra = ", ".join([*entry["precisions"], *features])
        rows.append([entry["device"], entry["status"], summary])
        if extra:
            rows.append(["", "", extra])
    lines = align(rows)
    for problem in report["problems"]:
        lines += ["", f"problem: {problem['problem']}", f"repair:  {problem['remedy']}"]
    return "".join(f"{printable(line)}\n" for line in lines)
