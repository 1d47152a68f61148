from contextlib import closing

import pytest

from nyx_orch.backends.contract import Layout, RunOptions, Strength
from nyx_orch.orchestrator.packages.bytecode import BytecodeCache


class OnTheHost:
    strength = Strength.OS


@pytest.mark.parametrize(("writable", "is_offered"), [("out", True), ("libs/lib", True), ("libs", False)])
def test_nothing_is_compiled_from_a_path_that_a_spec_could_swap_for_a_link(tmp_path, writable, is_offered):
    options = RunOptions(argv=("python3",), workspace=tmp_path / "app", allow_read=(tmp_path / "libs/lib",))
    with closing(BytecodeCache(OnTheHost(), options, [tmp_path / writable])) as cache:
        offered = cache.offer(options, Layout("/view", "/scratch"), lasts=True)
    assert ("NYX_BYTECODE" in offered.env) is is_offered
