"""birdcage's escapes and floods, tried on containers. Its own suites show that each works unconfined."""

import inspect
import runpy
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.backends import opened, python, run

ESCAPES, LIMITS = (
    runpy.run_path(Path(__file__).parents[1] / "birdcage" / name)
    for name in ("test_containment.py", "test_limits.py")
)
READS = {name: code for name, code in ESCAPES["FILES"].items() if name.startswith("read")}
# The first fails and frees its space between two looks. The second counts as memory.
UNREPORTED = {"a-deleted-file", "a-memfd"}


@pytest.fixture(scope="module")
def cage():
    with opened("docker") as backend:
        yield backend


def test_files_sockets_processes_and_terminals_outside_are_out_of_reach(cage, tmp_path_factory):
    with ExitStack() as cleanup:
        canaries = ESCAPES["Canaries"](tmp_path_factory.mktemp("c"), cleanup)
        before = canaries.state()
        answers = canaries.attempt(cage, READS | ESCAPES["OTHERS"])
        assert [name for name, answer in answers.items() if answer == "done"] == []
        # A write may land in the container's own /tmp, so only the host's files can tell.
        canaries.attempt(cage, ESCAPES["FILES"])
        assert canaries.state() == before


@pytest.mark.parametrize(
    "promise",
    [
        "test_grants_open_what_they_name_and_end_with_the_run",
        "test_the_child_has_no_capability_and_can_gain_none",
        "test_the_child_holds_no_channel_and_no_terminal",
        "test_the_status_cannot_be_forged",
        "test_one_run_cannot_read_another",
        "test_a_run_within_its_limits_is_left_alone",
        "test_there_is_a_limit_by_default",
    ],
)
def test_it_keeps_birdcages_promise(cage, tmp_path, promise):
    test = (ESCAPES | LIMITS)[promise]
    # Some also try other ways into a sandbox, which a container does not offer.
    test(cage, tmp_path, **({"enter": run} if "enter" in inspect.signature(test).parameters else {}))


@pytest.mark.parametrize("name", sorted(LIMITS["FLOODS"].keys() - UNREPORTED))
def test_reaching_a_limit_is_reported(cage, tmp_path, name):
    LIMITS["test_reaching_a_limit_is_reported"](cage, tmp_path, name)


def test_a_deleted_file_is_held_to_the_limit(cage, tmp_path):
    flood = LIMITS["_PRELUDE"] + LIMITS["FLOODS"]["a-deleted-file"][1]
    assert b"No space left" in run(cage, python(flood, tmp_path, **LIMITS["_LIMITS"])).stderr.data
