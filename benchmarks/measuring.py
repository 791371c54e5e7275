"""Timing whole processes, in turn. This imports little, since a child inherits its peak memory."""

import os
import statistics
import subprocess
import tempfile
import time
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(command, **environment):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | environment
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        child = subprocess.Popen([*map(str, command)], stdout=out, stderr=err, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{err.read()}")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e6, out.read())


def alternate(commands, rounds):
    """Run each command once a round, each round in the opposite order."""
    runs = {name: [] for name in commands}
    for number in range(rounds):
        for name in list(commands)[:: -1 if number % 2 else 1]:
            runs[name].append(measure(commands[name]))
    return runs


def median(runs, field="seconds"):
    return statistics.median(getattr(run, field) for run in runs)


def ratio(above, below):
    """The median of the rounds' ratios, so that drift in the machine's speed cancels."""
    return statistics.median(a.seconds / b.seconds for a, b in zip(above, below))


def show(runs):
    for name, each in runs.items():
        low, high = (pick(run.seconds for run in each) for pick in (min, max))
        memory = median(each, "megabytes")
        print(f"  {name:<22}{median(each):8.3f} s  ({low:.3f} to {high:.3f})  {memory:5.0f} MB")


missed = []


def target(what, value, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    goal = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"  {what}: {value:.3f} (target: {goal}){'' if met else '  MISSED'}", flush=True)
    if not met:
        missed.append(what)
