"""A wait allows for a crowded machine, and says when even that was not enough."""

import threading
import time

import pytest

from nyx_orch.orchestrator import clock


@pytest.mark.parametrize(
    ("share", "least", "is_cut_short"), [(1, 0.1, False), (0.25, 0.2, False), (0, 3.2, True)]
)
def test_a_wait_stretches_with_the_crowd(monkeypatch, share, least, is_cut_short):
    monkeypatch.setattr(clock, "_share_of_a_core", lambda: share)
    began = time.monotonic()
    deadline = clock.Deadline(0.1, lambda: [None])
    deadline.wait(threading.Event())
    assert time.monotonic() - began >= least
    assert deadline.was_cut_short is is_cut_short
