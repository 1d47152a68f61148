"""`environment.share`: whatever earlier specs left, a result is that of a fresh environment."""

import json
from collections import Counter

import pytest

from nyx_orch.orchestrator.execute.schedule.shards import shard_of_each
from support.command import nyx, write
from support.images import python_image
from support.sharing import LEDGER, get, reads, undone
from support.specs import errors, harness, outcome, run_one, run_table, save

FIXED, OPEN = "fixed rejected at s0", "confirmed oracle_fired"
NO_PROOF = {"baseline": None}
LOCKS = {"env": {"LOCK_AT": "2"}}
BLOCKS = {"env": {"BLOCK_AT": "3"}, "bugs": "b"}
RESET = [{"id": "clear"} | get("/reset/all")]
CANARY = {"env": {"SECRET": "{{ canary }}"}, "oracle": {"output_contains": "{{ canary }}"}}
CACHED = {"query": {"cached": "1"}, "bugs": "b"}
CONTROL_DELETES = get("/delete/{{ payload }}", method="POST") | {"payload": "nobody", "control": "bob"}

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
    # The repeats of the first one's trigger add up to a block, which spares the control.
    "blocks": ((FIXED, None), reads("block", "a", baseline=undone("a"), **BLOCKS)),
    "blocked": ((OPEN, "baseline_not_confirmed"), reads("block", "b", baseline=undone("b"), **BLOCKS)),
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
    **{
        name: entry
        for kind, text, oracle in [
            ("callback", "{{ callback_url }}", {"callback": True}),
            ("line", "a late line", {"log_contains": {"service": "web", "text": "a late line"}}),
        ]
        for name, entry in {
            f"queues_{kind}": (
                ("not_confirmed rejected at s1", None),
                reads(kind, "a", get("/queue/it", query={"text": text}), **NO_PROOF),
            ),
            f"meets_{kind}": (
                ("not_confirmed rejected at s0", "the trigger fired only once"),
                reads(kind, "z", query={"unused": text}, oracle=oracle, expect="confirmed", **NO_PROOF),
            ),
        }.items()
    },
    "leaks_canary": ((FIXED, None), reads("canary", "a", **CANARY)),
    "sees_canary": (
        ("inconclusive baseline_not_confirmed at s0", "baseline_not_confirmed"),
        reads("canary", "z", **CANARY),
    ),
    "posts": (
        ("not_confirmed rejected at s1", None),
        reads("post", "a", get("/delete/bob", method="POST"), bugs="b", **NO_PROOF),
    ),
    "unproved": ((OPEN, "it was confirmed"), reads("post", "b", bugs="b", **NO_PROOF)),
    "posts_too": (
        ("not_confirmed rejected at s1", None),
        reads("witness", "a", get("/delete/bob", method="POST"), bugs="b", **NO_PROOF),
    ),
    "witnessed": ((OPEN, "it was confirmed"), reads("witness", "b", bugs="b", **NO_PROOF)),
    "own_control": ((OPEN, "it was confirmed"), reads("own", "b", CONTROL_DELETES, bugs="b", **NO_PROOF)),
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
TABLE["witnessed"][1]["steps"][0]["witness"] = "cat"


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


def test_apply_says_once_what_would_make_a_suite_faster(tmp_path):
    write(tmp_path, LEDGER)
    for name in "ab":
        spec = reads("cold", name, **NO_PROOF) | {"name": name}
        del spec["environment"]["share"]
        save(tmp_path, spec, f"{name}.yaml")
        slow = harness(name=f"slow_{name}", code={"setup": "import time; time.sleep(0.3)"})
        save(tmp_path, slow, f"slow_{name}.yaml")
    said = nyx("apply", ".", cwd=tmp_path).stderr
    assert (said.count("share: true"), said.count("preload: |")) == (1, 1)
    assert "hint: a and 1 more" in said
    assert "hint" not in nyx("apply", "a.yaml", "slow_a.yaml", cwd=tmp_path).stderr


def test_a_group_stays_on_one_shard_unless_it_is_too_large():
    labels = [f"spec{n}" for n in range(60)]
    groups = [(0,)] * 40 + [(1,)] * 10 + [()] * 10
    for durations in (None, dict.fromkeys(labels, 1.0)):
        by_label = shard_of_each(labels, 3, durations, groups)
        assert len(by_label) == 60
        assert len({by_label[each] for each in labels[:40]}) == 2
        assert len({by_label[each] for each in labels[40:50]}) == 1


def test_a_limit_that_a_container_met_is_noticed_while_its_service_runs(tmp_path):
    spec = reads("limit", "a", sandbox={"image": python_image(), "pids": 20}, **NO_PROOF)
    spec["environment"]["services"]["web"]["command"] = (
        "(for n in $(seq 30); do sleep 1 & done) 2>&- || sleep 2; exec python3 -S ledger.py"
    )
    write(tmp_path, LEDGER)
    result = run_one(tmp_path, spec)
    assert result["reason"] == "limit_reached"
    assert "on the shared one web met a limit" in result["message"]


def test_compose_services_are_shared_too(tmp_path):
    service = {
        "image": python_image(),
        "command": ["python3", "-S", "/app/ledger.py"],
        "volumes": [".:/app"],
        "environment": {"HOST": "0.0.0.0", "PORT": "8000", "BUGS": "b", "LOCK_AT": "2"},
        "expose": ["8000"],
    }
    write(
        tmp_path,
        {
            "app/ledger.py": LEDGER["ledger.py"],
            "app/compose.yaml": json.dumps({"services": {"web": service}}),
        },
    )
    table = {}
    for name, path in enumerate("ac"):
        spec = reads("any", path, **NO_PROOF)
        spec["steps"][0]["http"]["service"] = "app-web"
        table[f"s{name}"] = None, spec | {"environment": {"repos": {"app": "app"}, "share": True}}
    results = run_table(tmp_path, table)
    # The second refusal locks ann out, so both specs must have met one container.
    assert [(each["ok"], "fresh" in each["message"]) for each in results.values()] == [
        (True, False),
        (True, True),
    ]
