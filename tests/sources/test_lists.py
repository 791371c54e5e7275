"""Waiting for a list that comes through a pipe."""

import os
import signal
import threading

import pytest

from infer_cli.sources.lists import PathList


def test_a_signal_that_does_not_interrupt_the_wait_is_still_handled():
    """One that another thread receives is like one that comes just before the wait."""
    reader, writer = os.pipe()
    signals = threading.Timer(
        0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
    )
    gives_up = threading.Timer(20, os.write, [writer, b"a.png\n"])
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        entries = iter(PathList(f"/dev/fd/{reader}", False, None))
        assert next(entries) is None
        with pytest.raises(KeyboardInterrupt):
            signals.start(), gives_up.start(), next(entries)
        assert not gives_up.finished.wait(0.5)
    finally:
        gives_up.cancel(), signal.signal(signal.SIGUSR1, before)
        os.close(reader), os.close(writer)
