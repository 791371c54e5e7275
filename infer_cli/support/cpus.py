"""How many processors this process may really use, and of what kind."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

VNNI_FLAGS = frozenset({"avx512_vnni", "avx_vnni", "amx_int8"})


def usable_cpus(root: Path = Path("/")) -> int:
    """Count the processors in the affinity mask, capped by the tightest cgroup quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([count or 1, *(math.ceil(quota) for quota in _quotas(root))]))


@cache
def cpu_flags() -> str:
    """Return text that differs between processors with different instruction sets."""
    try:
        with open("/proc/cpuinfo") as file:
            return next((line for line in file if line.startswith(("flags", "Features"))), "")
    except OSError:
        import platform

        return f"{platform.processor()} {platform.node()}"


def int8_sums_may_overflow() -> bool:
    """Whether runtimes may add two products of a uint8 and an int8 in only 16 bits here."""
    import platform

    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and VNNI_FLAGS.isdisjoint(cpu_flags().split())


def _quotas(root: Path) -> Iterator[float]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container often has its own group mounted at the top, under none of these names.
        inner = Path(group.lstrip("/"))
        for level in (inner, *inner.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for name in files for word in _read(folder / name).split()]
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
