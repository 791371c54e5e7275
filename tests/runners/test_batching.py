"""Dividing threads among streams."""

import pytest

from infer_cli.runners.batching import stream_count


@pytest.mark.parametrize(
    "batches, threads, streams",
    [(1, 2, 1), (3, 2, 1), (4, 2, 2), (None, 2, 2), (1, 16, 1), (4, 16, 4), (63, 16, 16)],
)
def test_little_work_gets_one_wide_stream(batches, threads, streams):
    assert stream_count(batches, threads) == streams
