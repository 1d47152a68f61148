"""`environment.share`: whatever earlier specs left, a result is that of a fresh environment."""

from collections import Counter

import pytest

from support.sharing import LEDGER, get, reads, undone
from support.specs import errors, outcome, run_table

FIXED, OPEN = "fixed rejected at s0", "confirmed oracle_fired"
NO_PROOF = {"baseline": None}
LOCKS = {"env": {"LOCK_AT": "2"}}
RESET = [{"id": "clear"} | get("/reset/all")]
CACHED = {"query": {"cached": "1"}, "bugs": "b"}


# name: ((outcome, why it was decided again), spec). Those of a group run in this order.
TABLE = {
    **{f"plain_{path}": ((FIXED, None), reads("plain", path)) for path in "abc"},
    **{f"undo_{path}": ((FIXED, None), reads("undo", path, baseline=undone(path))) for path in "ab"},
    "locks": ((FIXED, "the control failed after the trigger"), reads("lock", "a", bugs="b", **LOCKS)),
    "locks_next": ((OPEN, "it was confirmed"), reads("lock", "b", bugs="b", **LOCKS)),
    **{f"reset_{path}": ((FIXED, None), reads("reset", path, reset=RESET, **LOCKS)) for path in "ab"},
    "bad_reset": (
        (FIXED, "`reset` failed at step clear (HTTP 403)"),
        reads("bad_reset", "a", reset=[{"id": "clear"} | get("/x/bob")]),
    ),
    # Only the trigger needs the row, and the undo is a tree on which nobody has deleted it.
    "deletes": (
        ("not_confirmed rejected at s1", None),
        reads("delete", "a", get("/delete/bob"), **NO_PROOF) | {"vars": {"bugs": "b"}},
    ),
    "deleted": ((OPEN, "baseline_not_confirmed"), reads("delete", "b", bugs="b", baseline=undone("b"))),
    "caches": ((FIXED, None), reads("cache", "a", **CACHED)),
    "cached": (
        (OPEN, "it was confirmed"),
        reads("cache", "a", request={"headers": {"X-Path": "b"}}, **CACHED),
    ),
    "throttles": ((FIXED, None), reads("throttle", "a")),
    "throttled": ((FIXED, "HTTP 429"), reads("throttle", "b", query={"limit": "1"})),
    # On the baseline it makes ann an administrator, after which anything would fire.
    "exploits": ((FIXED, None), reads("harm", "a", request={"method": "POST"})),
    "blind": (("inconclusive baseline_not_confirmed at s0", "baseline_not_confirmed"), reads("harm", "z")),
    "promotes": (
        (OPEN, None),
        reads("promote", "a", get("/promote/ann"), expect="confirmed", **NO_PROOF),
    ),
    "promoted": (("inconclusive flaky", None), reads("promote", "b")),
    "dies_late": (
        ("inconclusive service_died at s0", "web died"),
        reads("die", "a", query={"dies": "1"}, settle="500ms", **NO_PROOF),
    ),
    "logs_late": (
        ("inconclusive error_swallowed", "the log of web had a traceback"),
        reads("log", "a", query={"swallows": "1"}, settle="500ms", **NO_PROOF),
    ),
    "probes": (
        ("not_confirmed rejected at s0", "the file that it probes"),
        reads("probe", "a", oracle={"sink_probe": {"service": "web", "path": "f"}}, **NO_PROOF),
    ),
}
del TABLE["logs_late"][1]["steps"][0]["rejected_when"]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder, starts = tmp_path_factory.mktemp("specs"), tmp_path_factory.mktemp("starts")
    for _, spec in TABLE.values():
        spec["environment"]["services"]["web"]["env"]["STARTS"] = str(starts / "log")
        spec["sandbox"] = {"allow_write": [str(starts)]}
    results = run_table(folder, TABLE, "--allow-write", starts, files=LEDGER)
    return results, Counter((starts / "log").read_text().split())


@pytest.mark.parametrize("name", TABLE)
def test_the_verdict_is_that_of_a_fresh_environment(ran, name):
    (wanted, why), result = TABLE[name][0], ran[0][name]
    assert outcome(result) == wanted, result["message"]
    said = result["message"].partition("decided on a fresh environment")[2]
    assert why in said if why else not said


def test_each_variant_starts_once(ran):
    assert (ran[1]["plain"], ran[1]["reset"], ran[1]["undo"]) == (2, 2, 3)


def test_a_result_holds_no_log_of_other_specs(ran):
    assert "asked /b/bob" in str(ran[0]["plain_b"])
    assert "asked /a/" not in str(ran[0]["plain_b"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"share": None, "reset": RESET}, "would never run"),
        (
            {"reset": [get("/{{ payload }}") | {"id": "x", "payload": "y"}]},
            "a reset is the same for every pass",
        ),
        ({"reset": [get("/{{ steps.s0.status }}") | {"id": "x"}]}, "s0"),
        ({"services": {"web": {"command": ["echo", "{{ unique }}"]}}}, "`unique`"),
    ],
)
def test_what_could_not_work_is_refused(tmp_path, change, message):
    spec = reads("any", "a", **NO_PROOF)
    spec["environment"] = {k: v for k, v in (spec["environment"] | change).items() if v is not None}
    assert message in str(errors(tmp_path, spec))
