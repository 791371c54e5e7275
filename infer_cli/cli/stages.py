"""A progress bar for work that goes in stages. It shows only on a terminal."""

import sys
from collections.abc import Callable
from typing import Any, Self

from infer_cli.cli import console


class Stages:
    def __init__(self) -> None:
        self._bar: Any = None
        self.failures = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def begin(self, name: str, total: int) -> Callable[[], object]:
        """Start a stage, and return what to call after each of its steps."""
        if not (sys.stderr and sys.stderr.isatty()):
            return lambda: None
        from tqdm import tqdm

        self.__exit__()
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        self._bar = bar = tqdm(desc=name, total=total, leave=False, bar_format=layout)
        return bar.update

    def failure(self, path: str, reason: str) -> None:
        self.failures += 1
        if self._bar is not None:
            self._bar.clear()
        console.say("error", f"{path}: {reason}")
