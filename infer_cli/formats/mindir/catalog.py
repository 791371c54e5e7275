"""The modules of converters. Importing one enters its operators in `table.CONVERTERS`."""

from importlib import import_module

_NAMES = (
    *("convolution", "pooling", "matrices", "normalization", "activations", "arithmetic"),
    *("reductions", "shapes", "indexing", "resampling", "fourier", "sequences"),
)
OPERATOR_MODULES = [import_module(f"{__package__}.operators.{name}") for name in _NAMES]
"""In the order of docs/mindir-operators.md, where each one's docstring is its heading."""
