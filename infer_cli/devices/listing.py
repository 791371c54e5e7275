"""What `devices` shows. docs/formats.md gives the keys."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from typing import Any

from infer_cli.devices import registry
from infer_cli.devices.context import DeviceInfo
from infer_cli.errors import Error
from infer_cli.support.text import printable

_FEATURES = ("dynamic_shapes", "performance_modes", "priorities", "model_cache")


def survey() -> dict[str, Any]:
    return {"devices": list(_entries()), "problems": installation_problems()}


def _entries() -> Iterator[dict[str, Any]]:
    names = [name for name in registry.BUILT_IN if name != "ort"]
    try:
        from infer_cli.devices import providers

        names += [f"ort:{name}" for name in providers.known() if name != "CANN"]
    except (ImportError, AttributeError):  # The entry for cpu says so.
        pass
    for name in (*names, *registry.plugins()):
        count = number = 0
        while number == 0 or number < count:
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


def installation_problems() -> list[dict[str, str]]:
    """Vendors' builds have the same files as onnxruntime, so each install overwrites the last."""
    owners: dict[str, dict[str, str]] = {}
    for package in metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        core = "onnxruntime/__init__.py"
        if "onnxruntime" in name and core in (package.read_text("RECORD") or ""):
            place = os.path.realpath(str(package.locate_file(core)))
            owners.setdefault(place, {})[name] = package.version
    for place, packages in list(owners.items())[:1]:  # Only the first on the path is imported.
        wanted = next((name for name in sorted(packages) if name != "onnxruntime"), "onnxruntime")
        repair = f"pip uninstall -y {' '.join(sorted(packages))} && pip install {wanted}"
        repair += ' "numpy<2"' * (wanted == "onnxruntime-cann")
        listed = " and ".join(f"{name} {packages[name]}" for name in sorted(packages))
        if len(packages) > 1:
            return [{"problem": f"{listed} are installed over each other", "remedy": repair}]
        if not os.path.exists(place):
            return [{"problem": f"{listed} has lost its files", "remedy": repair}]
    return []


def to_text(found: dict[str, Any]) -> str:
    lines, width = [], max(len(entry["device"]) for entry in found["devices"])
    for entry in sorted(found["devices"], key=lambda entry: entry["status"] == "unavailable"):
        if entry["status"] == "unavailable":
            texts = [entry["reason"], *([f"remedy: {entry['remedy']}"] if entry["remedy"] else [])]
        else:
            features = [name.replace("_", " ") for name in _FEATURES if entry[name]]
            what = filter(None, (entry["type"], entry["vendor"], entry["detail"]))
            texts = [", ".join(what), ", ".join([*entry["precisions"], *features])]
        start = f"{entry['device']:<{width}}  {entry['status']:<11}  "
        lines += [start + texts[0], *(" " * len(start) + text for text in texts[1:])]
    for problem in found["problems"]:
        lines += ["", f"problem: {problem['problem']}", f"repair:  {problem['remedy']}"]
    return "".join(f"{printable(line)}\n" for line in lines)
