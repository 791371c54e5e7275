"""Generators that do their set-up when they are called."""

import functools
from collections.abc import Callable, Generator
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def eager(
    function: Callable[P, Generator[T | None, None, None]],
) -> Callable[P, Generator[T, None, None]]:
    """Make a call run the generator up to its first `yield None`, which the caller never sees.

    So errors in the set-up are raised by the call, and clean-up runs even if nothing is iterated.
    """

    @functools.wraps(function)
    def start(*args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        next(generator := function(*args, **kwargs))
        return cast(Generator[T, None, None], generator)

    return start
