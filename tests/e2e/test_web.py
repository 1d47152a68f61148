"""Findings with no payload, repeats, races, raw requests and streams, against a real server."""

import json
import subprocess

import pytest

from support.command import ROOT, write
from support.history import git_environment
from support.specs import chain, errors, outcome, run_one, run_table

FIRED = "confirmed oracle_fired"
FIXED = "fixed oracle_silent"
NO_CONTROL = "inconclusive no_control"
FILES = {name: (ROOT / "tests/support" / name).read_text() for name in ("coupon_shop.py", "wire_server.py")}


def shop(*steps, bugs="none", then=None, server="coupon_shop.py", reuse=False, **keys):
    web = {"command": ["python3", "-S", server], "env": {"BUGS": "{{ vars.bugs }}"}}
    usual = {"replay": 0, "settle": "0s", "baseline": then and {"vars": {"bugs": then}}}
    return chain(
        *steps, vars={"bugs": bugs}, environment={"services": {"web": web}, "reuse": reuse}, **usual | keys
    )


def ask(path=None, step=None, **http):
    return {"http": {"service": "web"} | ({"path": path} if path else {}) | http} | (step or {})


def count(status=200, **bounds):
    return {"responses": {"http_status": status} | bounds}


HOME = ask("/")
FRAME = {
    "oracle": {"http_header": {"name": "X-Frame-Options", "absent": True}},
    "control_shows": {"output_contains": "home"},
}
REFUSED = {"rejected_when": {"http_status": 409}}
RACE = ask("/redeem", REFUSED, method="POST", body="coupon", times=6, together=True)
TWICE = {"oracle": count(more_than=1), "control_shows": count(more_than=0)}
OVERDRAWN = {"oracle": {"json": {"path": "left", "below": 0}}}
GUESS = ask("/guess", {"check": {"http_status": 401}, "rejected_when": {"http_status": 429}}, times=8)
NO_LIMIT = {"oracle": count(429, fewer_than=1), "control_shows": count(401, more_than=0)}
EVENTS = ask(
    "/events/{{ payload }}", {"payload": "theirs", "control": "mine", "until": {"output_contains": "data: "}}
)
RAW = "gEt /{{ canary }} HTTP/1.0\r\nAuthorization: Bearer t0ps3cretvalue\r\nA :b\rc\r\n\r\n"
SECOND = "HTTP/1.1 200 X\r\nContent-Length: 0\r\n\r\nHTTP/1.1 200 X\r\nX-Second: 1\r\n\r\n"
SENDS = "import sys, urllib.request as r; r.urlopen(sys.argv[1], iter([b'key=H', sys.argv[2].encode()]))"


def answered(head):
    step = {"payload": {"hex": head.encode().hex()}, "control": "HTTP/1.1 200 X\r\n\r\n"}
    return ask("/?raw={{ payload | urlencode }}", step)


CASES = {
    "flag": (FIRED, shop(HOME, bugs="flag", oracle={"cookie": {"name": "sid", "lacks": "HttpOnly"}})),
    "header": (FIXED, shop(HOME, then="frame", **FRAME)),
    "header-without-a-baseline": (NO_CONTROL, shop(HOME, **FRAME)),
    "header-without-control-shows": (NO_CONTROL, shop(HOME, then="frame", oracle=FRAME["oracle"])),
    "header-of-another-page": (NO_CONTROL, shop(HOME, bugs="moved", then="frame", **FRAME)),
    "header-on-a-broken-baseline": (
        "inconclusive baseline_not_confirmed",
        shop(HOME, then="broken", **FRAME),
    ),
    "race": (FIXED, shop(RACE, then="race", **TWICE)),
    "race-of-json-beside-html-refusals": (
        FIXED,
        shop(
            RACE,
            then="race",
            oracle={"responses": {"json": {"path": "redeemed", "equals": True}, "more_than": 1}},
        ),
    ),
    "race-shown-by-a-later-step": (FIRED, shop(RACE, ask("/balance"), bugs="race", **OVERDRAWN)),
    "race-whose-losers-crash": ("errored control_failed at s0", shop(RACE, bugs="loser-crashes", **TWICE)),
    "race-that-all-lose": ("errored control_failed at s1", shop(ask("/redeem"), RACE, **TWICE)),
    "race-for-what-the-control-took": (
        "inconclusive step_failed at s0",
        shop(RACE, bugs="race", reuse=True, **TWICE),
    ),
    "race-that-cannot-start": (
        "inconclusive limit_reached",
        shop(ask("/", body={"repeat": "x", "times": 16_000_000}, times=2, together=True), bugs="serial"),
    ),
    "refusals-excuse-no-later-failure": (
        "inconclusive step_failed at s1",
        shop(RACE, ask("/{{ payload }}", {"payload": "guess", "control": "balance"})),
    ),
    "rate-limit": (FIXED, shop(GUESS, then="no-limit", **NO_LIMIT)),
    "too-much-in-turn": (
        "inconclusive limit_reached at s0",
        shop(ask("/big", times=200), oracle=count(fewer_than=150)),
    ),
    "many": (
        "not_confirmed oracle_silent",
        shop(ask("/", times=200), ask("/", times=100, together=True), oracle=count(fewer_than=100)),
    ),
    "stream": (FIXED, shop(EVENTS, then="leak", settle="300ms")),
    "stream-without-a-proof": ("not_confirmed oracle_silent", shop(EVENTS)),
    "raw": (FIRED, shop(ask(raw=RAW), server="wire_server.py", oracle={"output_contains": RAW})),
    "second-response": (
        FIRED,
        shop(answered(SECOND), server="wire_server.py", oracle={"http_header": {"name": "X-Second"}}),
    ),
    "reason-phrase": (
        "inconclusive marker_elsewhere",
        shop(
            ask(
                "/?raw=HTTP/1.1+200+the-{{ payload }}%0d%0a%0d%0a", {"payload": "marker", "control": "other"}
            ),
            server="wire_server.py",
            oracle={"output_contains": "the-marker"},
        ),
    ),
    "callback": (
        FIRED,
        chain(
            {
                "run": ["python3", "-c", SENDS, "{{ callback_url }}", "{{ payload }}"],
                "payload": "IT",
                "control": "o",
            },
            oracle={"callback": {"contains": "key=HIT"}},
        ),
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_table(tmp_path_factory.mktemp("web"), CASES, "--chain-jobs", "4", files=FILES)


def test_verdicts(results):
    wrong = {n: (outcome(r), r["message"]) for n, r in results.items() if outcome(r) != CASES[n][0]}
    assert (wrong, len(results)) == ({}, len(CASES))


def test_a_report_counts_the_responses_and_keeps_one_of_each_kind(results):
    step = results["race"]["runs"][1]["steps"][0]
    assert (step["ending"], step["http_status"]) == ("1 x HTTP 200, 5 x HTTP 409", 200)
    assert [each["http_status"] for each in step["other_answers"]] == [409]
    assert [step["other_answers"] for step in results["many"]["runs"][0]["steps"]] == [[], []]


def test_a_finding_with_no_payload_has_its_fix_found(tmp_path):
    def commit(bugs):
        write(tmp_path, {"coupon_shop.py": FILES["coupon_shop.py"].replace('os.environ["BUGS"]', repr(bugs))})
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", bugs]):
            subprocess.run(["git", *command], cwd=tmp_path, env=git_environment(), check=True)

    for bugs in ("frame", "frame flag", "flag"):
        commit(bugs)
    result = run_one(tmp_path, shop(HOME, baseline={"git": "HEAD~2"}, **FRAME))
    assert (outcome(result), result["fixed_by"][0]["subject"]) == (FIXED, "flag")


def test_a_raw_requests_credentials_are_masked(results):
    assert "t0ps3cretvalue" not in json.dumps(results["raw"])


@pytest.mark.parametrize(
    ("step", "oracle", "says"),
    [
        (ask(together=True), None, "cannot race"),
        (ask(times=101, together=True), None, "out of range"),
        (ask(times=1001), None, "out of range"),
        (ask("/", raw="x"), None, "whole request"),
        (ask(raw="x", client="a"), None, "whole request"),
        (ask(raw=""), None, "empty"),
        (ask(times=3), count(more_than=3), "could never hold"),
        (ask(times=3), count(fewer_than=4), "would always hold"),
        (ask(times=3), count(), "no number"),
        (ask(times=3), {"responses": {"more_than": 1}}, "empty"),
        (ask(times=3), {"http_status": 200, "more_than": 1}, "more_than"),
        (
            ask(times=3),
            {"responses": {"log_contains": {"service": "web", "text": "x"}, "more_than": 1}},
            "counted",
        ),
        (HOME, {"cookie": {"name": "a", "lacks": "HtpOnly"}}, "no attribute"),
        (HOME, {"cookie": {"name": "a", "has": "SameSite=Laxx"}}, "cannot be"),
        (HOME, {"cookie": {"name": "a", "has": "Secure; HttpOnly"}}, "more than one"),
        (HOME, {"http_header": {"name": "a", "absent": True, "contains": "b"}}, "no value"),
        (HOME, {"json": {"path": "a"}}, "asks nothing"),
        (HOME, {"json": {"path": "a", "above": "ten"}}, "not a number"),
        (HOME, {"json": {"path": "a", "exists": False, "equals": 1}}, "could never hold"),
        (HOME, {"output_contains": "$NYX_CANARY"}, "not filled in"),
        (HOME, {"not": {"output_matches": r"x\$\{NYX_CANARY}"}}, "not filled in"),
        (HOME, {"json": {"path": "a", "equals": {"b": ["@PAYLOAD"]}}}, "not filled in"),
        (HOME, {"output_contains": "{{ vars.bugs }}"}, "not filled in"),
        (ask(times=3), {"responses": {"output_contains": "${canary}", "more_than": 1}}, "not filled in"),
    ],
)
def test_what_could_not_work_is_refused_once(tmp_path, step, oracle, says):
    (problem,) = errors(tmp_path, shop(step, bugs="@PAYLOAD", oracle=oracle or {"http_status": 200}))
    assert says in problem.message
    assert problem.hint
