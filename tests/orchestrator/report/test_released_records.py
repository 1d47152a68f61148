"""Files that a released version wrote must open whole. Never edit or regenerate those in released/.

The report is byte for byte what a finished run keeps as its record. The journal is the record of a
run that had one spec to go.
"""

import json
from pathlib import Path

import pytest

from nyx_orch.orchestrator.report.outputs import FORMATS
from support.command import nyx

RELEASED = Path(__file__).with_name("released")
REPORT, JOURNAL = RELEASED / "0.1.0-report.json", RELEASED / "0.1.0-journal.jsonl"
both = pytest.mark.parametrize("path", [REPORT, JOURNAL], ids=["report", "journal"])


def stored_results(path):
    if path == REPORT:
        return json.loads(path.read_text())["results"]
    head, *finished = map(json.loads, path.read_text().splitlines())
    return list({each["id"]: each for each in head["pending"] + finished}.values())


def without_added_keys(new, old):
    if isinstance(old, dict):
        return {key: without_added_keys(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [without_added_keys(*pair) for pair in zip(new, old, strict=True)]
    return new


@both
def test_report_loses_nothing(path, tmp_path):
    done = nyx("report", path, *(f"--{name}=again.{name}" for name in FORMATS), cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    old, new = stored_results(path), json.loads((tmp_path / "again.json").read_text())["results"]
    assert without_added_keys(new, old) == old
    for name in FORMATS:
        assert "undeclared-error" in (tmp_path / f"again.{name}").read_text()


@both
def test_show_explains_every_result(path, tmp_path):
    done = nyx("show", "--record", path, "--full", "*", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for each in stored_results(path):
        assert f"{each['label']}: " in done.stdout
    for evidence in ("baseline trigger: fired", "GET /invoices/b-1 to billing", "bad \\xff byte"):
        assert evidence in done.stdout


def test_diff_compares_them(tmp_path):
    done = nyx("diff", REPORT, JOURNAL, "--format", "json", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert [each["label"] for each in json.loads(done.stdout)["changes"]] == ["never-finished"]
