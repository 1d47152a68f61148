"""A chain whose steps name findings of their own."""

from support.command import nyx
from support.specs import chain, harness, run_table, save

LEAK = {"run": "echo token", "finding": {"id": "APP-1", "severity": "low"}}
USE = {"payload": "bad", "control": "good", "rejected_when": {"exit_code": 9}, "finding": {"id": "APP-2"}}


def ending_with(code):
    return chain(LEAK, USE | {"run": f"test @PAYLOAD = good || exit {code}"})


def test_only_a_rejection_names_the_finding_that_broke_it(tmp_path):
    code = "test @PAYLOAD = good || exit 9"
    save(tmp_path, harness(code, "sh", finding={"title": "Own"}, rejected_when={"exit_code": 9}), "used.yaml")
    table = {
        "rejected": ("APP-2", ending_with(9)),
        "failed": (None, ending_with(1)),
        "open": (None, chain(LEAK, USE | {"run": "test @PAYLOAD = good || { echo HIT; exit 9; }"})),
        "used": ("Own", chain(LEAK, {"uses": "used.yaml"})),
    }
    reports = [word for form in ("markdown", "html", "junit") for word in (f"--{form}", f"report.{form}")]
    results = run_table(tmp_path, table, *reports)
    for name, (wanted, _) in table.items():
        finding = results[name]["broken_by"]
        assert (finding and (finding["id"] or finding["title"])) == wanted
        assert results[name]["message"].startswith(f"broken by {wanted} at s1: ") == bool(wanted)
    assert results["open"]["step_findings"]["s0"]["severity"] == "low"
    for form in ("markdown", "html"):
        assert "broken by APP-2 at s1" in (tmp_path / f"report.{form}").read_text()
    assert "broken by APP-2 at s1" in (tmp_path / "report.junit").read_text()
    assert "broken by APP-2 at s1" in nyx("apply", "rejected.spec.yaml", cwd=tmp_path).stdout
