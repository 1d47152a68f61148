"""How a child is started must not depend on what else is going on."""

import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nyx_orch.backends.contract import Exited, RunOptions
from nyx_orch.backends.sandbox import Sandbox
from support.backends import TIERS, opened, python, run, sh
from support.host import lacking
from support.processes import eventually

HOARD = """
import socket, time
one, other = socket.socketpair()
for _ in range(2):
    socket.send_fds(one, [b"x"], [0] * 250)
print("holding")
time.sleep(99)
"""


@pytest.mark.parametrize("tier", TIERS)
def test_a_child_that_would_die_with_its_parent_lives(tier, tmp_path):
    if not shutil.which("setpriv"):
        lacking("setpriv")
    options = RunOptions(argv=("setpriv", "--pdeathsig", "KILL", "sleep", "0.05"), workspace=tmp_path)
    with opened(tier) as backend, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: run(backend, options).status, range(24))) == {Exited(0)}


@pytest.mark.parametrize("tier", TIERS)
def test_descriptors_that_one_run_holds_in_flight_keep_no_other_from_starting(tier, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as closing:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        try:
            backend = closing.enter_context(opened(tier))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        hoarder = closing.enter_context(Sandbox(backend))
        hoarder.run(python(HOARD, tmp_path))
        assert eventually(lambda: hoarder.logs().stdout.data)
        assert run(backend, sh(":", tmp_path)).status == Exited(0)
