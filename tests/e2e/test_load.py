"""Lanes keep to their caps, and a busy machine changes no verdict."""

import os
import subprocess
import sys

import pytest

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from support.command import apply
from support.specs import chain, harness, outcome, run_table, save

WORK = """
import time
end = time.process_time() + {"good": 0.1, "fair": 0.4, "slow": 99}[@PAYLOAD]
while time.process_time() < end:
    pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a process waited for a core")
def test_waiting_for_a_core_is_not_slowness(tmp_path):
    table = {
        "fair": (
            "not_confirmed oracle_silent",
            harness(WORK, payload=["fair"] * 3, oracle={"slower_than": "1s"}),
        ),
        "in-time": (
            "not_confirmed oracle_silent",
            harness(WORK, payload="fair", sandbox={"timeout": "1500ms"}),
        ),
        "slow": ("confirmed oracle_fired", harness(WORK, payload="slow", oracle={"slower_than": "1s"})),
    }
    cores = os.sched_getaffinity(0)
    # All on one core, which leaves the others to the rest of the tests.
    os.sched_setaffinity(0, {min(cores)})
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        results = run_table(tmp_path, table)
    finally:
        hog.kill()
        hog.wait()
        os.sched_setaffinity(0, cores)
    assert {name: outcome(result) for name, result in results.items()} == {
        name: row[0] for name, row in table.items()
    }


def most_at_once(log):
    now = most = 0
    for line in log.read_text().split():
        now += int(line)
        most = max(most, now)
    return most


@pytest.mark.parametrize(("flags", "wanted"), [([], 8), (["--jobs", "3"], 3), (["--fast-jobs", "1"], 1)])
def test_payloads_run_side_by_side_up_to_the_cap(tmp_path, flags, wanted):
    # Each waits until the cap has been reached once, so the count does not hang on timing.
    code = [
        f": @PAYLOAD; cd {tmp_path}; echo 1 >> log",
        f"until [ $(grep -c ^1 log) -ge {wanted} ]; do sleep 0.02; done",
        "sleep 0.05; echo -1 >> log",
    ]
    save(tmp_path, harness(code, "sh", payload=list(map(str, range(11))), sandbox={"allow_write": ["."]}))
    assert apply("spec.yaml", "--allow-write", ".", *flags, cwd=tmp_path)[0] == 0
    assert most_at_once(tmp_path / "log") == wanted


def test_many_specs_keep_to_the_cap_and_the_last_still_fills_it(tmp_path):
    def spec(name, payloads, before_the_end):
        code = f": @PAYLOAD; cd {tmp_path}; echo 1 >> log; {before_the_end}; sleep 0.05; echo -1 >> log"
        return harness(code, "sh", name=name, payload=payloads, sandbox={"allow_write": ["."]})

    for name in "abcdef":
        save(tmp_path, spec(name, list("123"), ":"), f"{name}.yaml")
    meet = "echo >> met; until [ $(wc -l < met) -ge 3 ]; do sleep 0.02; done"
    save(tmp_path, spec("z", list("123456"), meet), "z.yaml")
    _, results = apply(".", "--allow-write", ".", "--jobs", "3", cwd=tmp_path)
    assert [[run["index"] for run in result["runs"] if run["clean"]] for result in results] == [
        *[[0, 0, 1, 2]] * 6,
        [0, 0, 1, 2, 3, 4, 5],
    ]
    assert most_at_once(tmp_path / "log") == 3


@pytest.mark.parametrize("flags", [[], ["--jobs", "2"]])
def test_waiting_chains_do_not_hold_up_a_harness(tmp_path, flags):
    shared = {"allow_write": ["."]}
    waits = {"run": f"until [ -e {tmp_path}/done ]; do sleep 0.02; done; echo HIT"}
    for name in "abc":
        save(tmp_path, chain(waits, name=name, sandbox=shared, expect="confirmed"), f"{name}.yaml")
    save(tmp_path, harness(f": @PAYLOAD; touch {tmp_path}/done", "sh", name="z", sandbox=shared), "z.yaml")
    code, results = apply(".", "--allow-write", ".", *flags, cwd=tmp_path)
    assert (code, [result["name"] for result in results]) == (0, list("abcz"))


@pytest.mark.parametrize("total", range(1, 12))
def test_the_lanes_share_the_total(total):
    turns = Caps(total).split(set(Lane))
    assert all(0 < sum(turn.values()) <= total and min(turn.values()) > 0 for turn in turns)
    assert {lane for turn in turns for lane in turn} == set(Lane)
