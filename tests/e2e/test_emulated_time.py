"""Emulation makes work slow, and that must not pass for a finding."""

from support.guest import ensure_guest
from support.specs import harness, outcome, run_table

SLOW = {"oracle": {"slower_than": "1s"}, "control": "0", "expect": "not_confirmed"}
WORK = "import time\nend = time.monotonic() + int(@PAYLOAD)\nwhile time.monotonic() < end: pass"
TABLE = {
    "works": ("inconclusive timed_out", harness(WORK, payload="3", **SLOW)),
    "waits": (
        "confirmed oracle_fired",
        harness("import time; time.sleep(int(@PAYLOAD))", payload="99", **SLOW),
    ),
}


def test_only_waiting_is_slow_under_emulation(tmp_path):
    ensure_guest()
    flags = ("--backend", "qemu", "--min-isolation", "vm")
    results = run_table(tmp_path, TABLE, *flags, env={"NYX_ORCH_QEMU_ACCEL": "tcg"})
    assert {name: outcome(result) for name, result in results.items()} == {
        name: wanted for name, (wanted, _) in TABLE.items()
    }
