"""Importing what a table names, once it is needed."""

from importlib import import_module
from typing import Any


def import_object(name: str) -> Any:
    """Import "module:attribute". `pkgutil.resolve_name` would add milliseconds to every start."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)
