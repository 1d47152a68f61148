"""Harnesses take turns at starting, yet none can keep another from running."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from nyx_orch.backends.contract import Exited
from nyx_orch.backends.errors import SandboxError, SpawnError
from nyx_orch.backends.values import replace
from support.backends import TIERS, opened, run, sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")


@contextmanager
def with_one_turn(tier):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with opened(tier) as backend:
            yield backend
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("waiting", ["sleep 0.05", ":"], ids=["asleep", "busy"])
@pytest.mark.parametrize("tier", TIERS)
def test_runs_that_wait_for_one_another_all_start(tier, waiting, tmp_path):
    (workspace := tmp_path / "in").mkdir()
    (shared := tmp_path / "shared").mkdir()
    script = f"cd {shared}; : > $1; until [ -e 0 -a -e 1 -a -e 2 ]; do {waiting}; done"
    runs = [sh(script, workspace, number, allow_write=(shared,)) for number in range(3)]
    with with_one_turn(tier) as backend, ThreadPoolExecutor(3) as pool:
        assert [outcome.status for outcome in pool.map(run, [backend] * 3, runs)] == [Exited(0)] * 3


@pytest.mark.parametrize("tier", TIERS)
def test_a_turn_that_was_lost_holds_up_no_later_run(tier, tmp_path):
    with with_one_turn(tier) as backend:
        with pytest.raises(SpawnError):
            run(backend, replace(sh(":", tmp_path), argv=("/no/such/program",)))
        child = backend.start(sh("while :; do :; done", tmp_path), backend.new_layout())
        os.kill(child.pid, signal.SIGKILL)
        with suppress(SandboxError):
            child.reap()
        assert run(backend, sh(":", tmp_path)).status == Exited(0)


def test_each_turn_that_is_taken_comes_back_once_and_a_lost_one_is_replaced():
    from nyx_orch.backends.birdcage.supervisor.start_throttle import StartThrottle

    def free(turns):
        count = 0
        with suppress(BlockingIOError):
            while turns._free.recv(1, socket.MSG_DONTWAIT):
                count += 1
        return count

    turns = StartThrottle(2)
    turns.take()
    turns.end()
    turns.end()
    assert free(turns) == 2
    turns.take()
    turns.end()
    assert free(turns) == 1
