"""Bugs that fire only sometimes. Each spec says which of its runs fire, and counts them in a file."""

import pytest

from support.proofs import check_row
from support.specs import chain, harness, run_table

# A pattern has a digit for each run of a payload on one side, and its last digit goes on for ever.
SOMETIMES = """
    import os, sys

    def attempt(payload):
        if payload == "good":
            return
        count = f"{os.environ['COUNTS']}-{os.environ['PATTERN']}-{payload}"
        with open(count, "a") as file:
            file.write(".")
        pattern = payload if payload.isdigit() else os.environ["PATTERN"]
        digit = pattern[min(len(pattern), os.path.getsize(count)) - 1]
        sys.exit("crashed") if digit == "9" else print("HIT" * int(digit))

    if __name__ == "__main__":
        attempt(sys.argv[1])
"""
FLAKY = ("inconclusive flaky", "attempts")
# The outcome; the patterns of today and of the baseline; further keys; the trigger's runs on each side.
ROWS = {
    "steady": ("fixed vars", "0", "1", {}, (3, 3)),
    "fires-second": ("confirmed", "010", "1", {}, (2, 1)),
    "fires-third": ("confirmed", "0010", "1", {}, (3, 2)),
    "crashes-third": ("inconclusive trigger_failed", "0090", "1", {}, (3, 2)),
    "baseline-wavers": (FLAKY, "0", "1101", {}, (3, 3)),
    "replay-counts": ("fixed vars", "0", "1", {"replay": 1}, (3, 3)),
    "replay-is-not-enough": ("confirmed", "0010", "1", {"replay": 1}, (3, 2)),
    "replay-beyond": ("fixed vars", "0", "1", {"replay": 3}, (4, 4)),
    "replay-none": ("fixed vars", "0", "1", {"replay": 0}, (1, 1)),
    "attempts-fire": ("confirmed", "0001", "1", {"attempts": 5}, (4, 0)),
    "attempts-prove": ("fixed vars", "0", "010101", {"attempts": 2}, (6, 6)),
    "attempts-run-out": ("inconclusive baseline_not_confirmed", "0", "001", {"attempts": 2}, (2, 2)),
    "attempts-hide-no-crash": ("inconclusive trigger_failed", "090", "1", {"attempts": 3}, (3, 0)),
    "witness": ("not_confirmed witness", "0", None, {"witness": "1"}, (3, 0)),
    "witness-then-fires": ("confirmed", "001", None, {"witness": "1"}, (3, 0)),
    "witness-wavers": (FLAKY, "0", None, {"witness": "110"}, (3, 0)),
    "witness-attempts": ("not_confirmed witness", "0", None, {"witness": "010101", "attempts": 2}, (6, 0)),
    "reuse": ("fixed vars", "0", "1", {}, (3, 3)),
    "reuse-fires-third": ("confirmed", "001", "1", {}, (3, 2)),
    "reuse-attempts-fire": ("confirmed", "001", "1", {"attempts": 4}, (3, 0)),
    "reuse-attempts-prove": ("fixed vars", "0", "010101", {"attempts": 2}, (6, 6)),
}


def spec_of(name, counts):
    _, today, then, keys, _ = ROWS[name]
    keys = keys | {
        "expect": None,
        "vars": {"pattern": today},
        "baseline": then and {"vars": {"pattern": then}},
        "sandbox": {"env": {"COUNTS": str(counts / name), "PATTERN": "{{ vars.pattern }}"}},
    }
    keys["sandbox"]["allow_write"] = [str(counts)]
    if not name.startswith("reuse"):
        return harness("import sometimes; sometimes.attempt(@PAYLOAD)", **keys)
    step = {"run": "python3 sometimes.py @PAYLOAD", "payload": "bad", "control": "good"}
    return chain(step, environment={"reuse": True}, **keys)


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    return tmp_path_factory.mktemp("counts")


@pytest.fixture(scope="module")
def results(tmp_path_factory, counts):
    table = {name: (None, spec_of(name, counts)) for name in ROWS}
    folder = tmp_path_factory.mktemp("repeats")
    return run_table(folder, table, "--allow-write", counts, files={"sometimes.py": SOMETIMES})


@pytest.mark.parametrize("name", ROWS)
def test_verdict_and_number_of_runs(results, counts, name):
    check_row(ROWS, results, name)
    _, today, then, _, wanted = ROWS[name]
    files = (counts / f"{name}-{pattern}-bad" for pattern in (today, then))
    assert tuple(file.stat().st_size if file.exists() else 0 for file in files) == wanted
    assert bool(results[name]["proofs"]) <= (results[name]["verdict"] != "confirmed")
