"""Finding the file that crashed a run, by decoding the suspects in a process that can be spared."""

import itertools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from infer_cli.errors import Error, ImageError
from infer_cli.runners.decoders import CRASHED
from infer_cli.sources.source import FailedSource, Source, Sources
from infer_cli.spec.preprocessor import Preprocessor

# A fresh interpreter. Forking is unsafe on macOS and beside threads, and multiprocessing's spawn
# would run the user's own script again.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.decode_suspects()"
_STEP_DONE = b"\0"


def screened(
    sources: Sources,
    preprocessor: Preprocessor,
    count: int,
    is_safe: Callable[[Source], bool] = lambda source: False,
) -> Sources:
    """Try the first `count` sources that are not known to be safe, and fail those that crash."""
    rest, seen, suspects = iter(sources), [], []
    for source in rest:
        seen.append(source)
        if source and source.can_reopen() and not is_safe(source):
            suspects.append(source)
        if source is None or len(suspects) >= count:
            break
    culprits = _culprits(suspects, preprocessor)
    error = ImageError(CRASHED, "crashed")
    marked = [FailedSource(s, error) if s and s.name in culprits else s for s in seen]
    return itertools.chain(marked, rest)


def _culprits(suspects: list[Source], preprocessor: Preprocessor) -> set[str]:
    culprits: set[str] = set()
    while suspects:
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, *map(str, sys.path)],
            input=pickle.dumps((suspects, preprocessor)),
            capture_output=True,
        )
        survived = child.stdout.count(_STEP_DONE) - 1
        if survived < 0:  # It ended before it had opened any file, so none is to blame.
            reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Error(f"cannot look for a file that crashes the decoder: {reason or 'killed'}")
        culprits.update(source.name for source in suspects[survived : survived + 1])
        suspects = suspects[survived + 1 :]
    return culprits


def decode_suspects() -> None:
    """Run in the child process. Write a byte once it has started, and one after each source."""
    sources, preprocessor = pickle.load(sys.stdin.buffer)
    os.write(1, _STEP_DONE)
    for source in sources:
        with suppress(Exception):
            source.to_sample(preprocessor)
        os.write(1, _STEP_DONE)
