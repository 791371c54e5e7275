"""The converters. Importing a module enters its operators in the table."""

from infer_cli.formats.mindir.operators import (
    activations,
    arithmetic,
    convolution,
    fourier,
    indexing,
    matrices,
    normalization,
    pooling,
    reductions,
    resampling,
    sequences,
    shapes,
)
from infer_cli.formats.mindir.operators.normalization import Training

GROUPS = (
    *(convolution, pooling, matrices, normalization, activations, arithmetic),
    *(reductions, shapes, indexing, resampling, fourier, sequences),
)

IN_PLACE = {
    "InplaceAddExt": "AddExt",
    "InplaceAddsExt": "AddScalar",
    "InplaceSubExt": "SubExt",
    "InplaceSubScalar": "SubScalar",
    "InplaceMul": "Mul",
    "InplaceMuls": "Muls",
    "InplaceDiv": "Div",
    "InplaceDivs": "Divs",
    "InplaceReLU": "ReLU",
    "InplaceSiLU": "SiLU",
    "InplaceHardtanh": "Hardtanh",
}
"""Operators that store their result in their first input, and what each computes."""

__all__ = ["GROUPS", "IN_PLACE", "Training"]
