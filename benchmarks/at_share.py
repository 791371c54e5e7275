"""BF16_SHARE INT8_SHARE ARGUMENTS...: infer-cli, with these shares of its images run again.

With seeded weights every call is close, so the guard would run every image again. This picks the
close calls at random in its place. Nothing else is changed, but the answers mean nothing.
"""

import gc
import os
import sys
import zlib
from dataclasses import replace

# The command does both before it imports anything heavy, and here that comes first.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.disable()

import numpy as np

from infer_cli.cli.main import main
from infer_cli.precision.close_calls import Margins
from infer_cli.precision.drift import DriftWatch
from infer_cli.runners.guarded.runner import GuardedRunner
from infer_cli.runners.guarded.trials import Trials

BF16, INT8 = float(sys.argv.pop(1)), float(sys.argv.pop(1))
PIXELS_ALONE = 0.004  # The share for a stage in fp32, which only the SIMD resize moves.
are_close, trial_of, start = Margins.are_close, Trials.of, GuardedRunner.__init__


def at_random(margins, spec, rows, min_score):
    """`gap` now holds the share. The real test still runs, for its cost."""
    are_close(margins, spec, rows, min_score)
    return np.array([zlib.crc32(row.tobytes()) < margins.gap * 2**32 for row in rows])


def trial_at_share(trials, engine):
    trial, is_int8 = trial_of(trials, engine), engine.int8 or "int8" in " ".join(sys.argv)
    share = INT8 if is_int8 else BF16 if engine.precision == "bf16" else PIXELS_ALONE
    return trial._replace(margins=replace(trial.margins, gap=share), close_share=share)


def start_at_share(runner, spec, form, quick, *others, **keywords):
    """A second stage sees only what the first found close."""
    later = [(stage, replace(m, gap=min(1, m.gap / quick[0][1].gap))) for stage, m in quick[1:]]
    start(runner, spec, form, [*quick[:1], *later], *others, **keywords)


Margins.are_close, Trials.of, GuardedRunner.__init__ = at_random, trial_at_share, start_at_share
DriftWatch.drift = lambda *arguments: None
gc.freeze()
gc.enable()
main()
