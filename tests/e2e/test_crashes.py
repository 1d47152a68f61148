"""`crashed` and `memory_over`, on real processes."""

import pytest

from support.specs import chain, errors, harness, outcome, run_table

FIRED = "confirmed oracle_fired"
SILENT = "not_confirmed oracle_silent"
FAILED = "inconclusive trigger_failed"
UNSURE = "inconclusive evidence_unreadable"
REPORT = "==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x1\n    #0 0x5 in f a.c:1"
CHILD = "sh -c 'kill -SEGV $$'"
EAT = "x = b'x' * (300 << 20)"
OVER = {"memory_over": "100MB"}


def shell(on_trigger, lang="sh", **keys):
    return harness(
        f"if [ @PAYLOAD != good ]; then {on_trigger}; fi", lang, **{"oracle": {"crashed": True}} | keys
    )


def python(on_trigger, **keys):
    code = ["import os, subprocess, sys, time", "if @PAYLOAD != 'good':", f"    {on_trigger}"]
    return harness(code, **{"oracle": {"crashed": True}} | keys)


TABLE = {
    "signal": (FIRED, python("os.abort()", oracle={"crashed": "sigabrt"})),
    "shells-child": (FIRED, shell(CHILD, oracle={"crashed": "SIGSEGV"})),
    "hidden-by-sh": (FIRED, shell(f"{CHILD} || true")),
    "hidden-by-bash": (FIRED, shell(f"{CHILD} || true", "bash")),
    "pythons-child": (FIRED, python("subprocess.run(['sh', '-c', 'kill -SEGV $$'], check=True)")),
    "own-exit-code": (UNSURE, python("sys.exit(139)")),
    "own-word": (UNSURE, shell("echo Aborted >&2")),
    "killed": (UNSURE, python("os.kill(os.getpid(), 9)")),
    "exception": (FAILED, python("1/0")),
    "timeout": ("inconclusive timed_out", shell("sleep 60", sandbox={"timeout": "1s"})),
    "limit": ("inconclusive limit_reached", python(f"{EAT}; time.sleep(9)", sandbox={"memory": "100MB"})),
    "echo": (SILENT, shell('echo "bad input:" @PAYLOAD >&2', payload=REPORT)),
    "half-an-echo": (UNSURE, shell("echo @PAYLOAD | head -1 >&2", payload=REPORT)),
    "echo-then-crash": (FIRED, shell(f"echo @PAYLOAD >&2; {CHILD}", payload="Segmentation fault")),
    "cut": ("inconclusive output_truncated", shell("seq 9999 >&2", sandbox={"max_output": "1KiB"})),
    "other-kind": (FAILED, shell(CHILD, oracle={"crashed": "overflow"}, rejected_when={"exit_code": 139})),
    "other-oracle": (FAILED, shell(CHILD, oracle={"output_contains": "HIT"})),
    "sanitizer-is-no-refusal": (
        FAILED,
        shell(
            f"echo '{REPORT}' >&2; exit 1", oracle={"output_contains": "HIT"}, rejected_when={"exit_code": 1}
        ),
    ),
    "undone": (
        "fixed oracle_silent",
        shell(
            f"[ -z \"$BUG\" ] || {{ echo '{REPORT}'; seq 99; }} >&2",
            vars={"bug": ""},
            sandbox={"env": {"BUG": "{{ vars.bug }}"}},
            baseline={"vars": {"bug": "on"}},
        ),
    ),
    "memory-stops-it": (FIRED, python(f"{EAT}; time.sleep(600)", oracle=OVER)),
    "memory-for-a-moment": (FIRED, python(f"{EAT}; os._exit(0)", oracle=OVER)),
    "little-memory": (SILENT, python("pass", oracle=OVER)),
    "memory-is-no-crash": (
        "inconclusive timed_out",
        python(f"{EAT}; time.sleep(600)", oracle=OVER | {"crashed": True}),
    ),
    "memory-in-a-service": (
        "inconclusive limit_reached",
        chain(
            {"run": "echo @PAYLOAD", "in": "web", "payload": "bad", "control": "good"},
            environment={"services": {"web": {"command": "python3 -m http.server $PORT"}}},
            oracle=OVER,
        ),
    ),
    "two-sizes": (
        "inconclusive limit_reached",
        python(EAT, oracle=OVER, rejected_when={"memory_over": "1GB"}),
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_table(tmp_path_factory.mktemp("crashes"), TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_verdict(results, name):
    assert outcome(results[name]) == TABLE[name][0], results[name]["message"]


def test_a_proof_names_the_crash_and_points_at_its_report(results):
    assert results["undone"]["message"].endswith("fired: heap-buffer-overflow (AddressSanitizer) in f a.c:1")
    (evidence,) = next(run for run in results["undone"]["runs"] if run["fired"])["evidence"]
    assert evidence["source"] == "stderr"
    assert evidence["excerpt"]["text"].startswith("==7==ERROR")


def test_a_crash_is_named_and_never_offered_as_a_rejection(results):
    message = results["other-oracle"]["message"]
    assert "SIGSEGV" in message
    assert "rejected_when" not in message
    assert [run["rejection_hint"] for run in results["own-exit-code"]["runs"]] == ["", ""]


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"oracle": {"crashed": False}}, "not:"),
        ({"oracle": OVER, "sandbox": {"memory": "50MB"}}, "sandbox.memory"),
        ({"oracle": {"memory_over": "900GB"}}, "--max-memory"),
    ],
)
def test_what_could_never_hold_is_refused(tmp_path, keys, hint):
    (problem,) = errors(tmp_path, harness(**keys))
    assert hint in problem.hint
