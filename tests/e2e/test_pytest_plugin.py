"""`pytest --nyx-orch` runs specs as tests."""

import os
import subprocess
import sys

from support import fixes
from support.command import write
from support.specs import harness, save

FIXED = harness(
    "import os; print(os.environ['A'] * len(@PAYLOAD) == 'xxx' and 'HIT')",
    name="fixed",
    vars={"a": "y"},
    sandbox={"env": {"A": "{{ vars.a }}"}},
    baseline={"vars": {"a": "x"}},
)


def run_pytest(folder, *flags, **variables):
    argv = [sys.executable, "-m", "pytest", "-rA", "-p", "no:hypothesispytest", *flags]
    done = subprocess.run(argv, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_each_spec_is_a_test_and_only_its_expected_verdict_passes(tmp_path):
    write(tmp_path, {"security/data.yaml": "not: a spec", "tests/test_a.py": "def test_a(): ..."})
    save(tmp_path, FIXED, "security/fixed.yaml")
    save(tmp_path, harness(name="open", payload="HIT", matrix={"n": [1, 2]}), "security/open.yaml")
    save(tmp_path, harness(name="unproven", expect=None), "security/unproven.yaml")
    code, output = run_pytest(tmp_path, "--nyx-orch", "security/", "tests")
    assert (code, "3 failed, 2 passed" in output) == (1, True), output
    assert "PASSED security/fixed.yaml::fixed" in output
    for words in ("fixed: fixed", "open[n=2]: confirmed", 'the output contains "HIT"', "(unproven)"):
        assert words in output


def test_permissions_come_from_the_variables(tmp_path):
    (tmp_path / "outside").mkdir()
    save(tmp_path / "project", harness(sandbox={"allow_read": ["../outside"]}))
    code, output = run_pytest(tmp_path / "project", "--nyx-orch", "spec.yaml")
    assert (code, "--allow-path" in output) == (2, True), output
    granted = {"NYX_ORCH_ALLOW_PATH": str(tmp_path / "outside")}
    assert run_pytest(tmp_path / "project", "--nyx-orch", "spec.yaml::one", **granted)[0] == 0


def test_no_spec_is_no_pass(tmp_path):
    write(tmp_path, {"test_a.py": "def test_a(): ..."})
    code, output = run_pytest(tmp_path, "--nyx-orch")
    assert (code, "no spec was found" in output) == (4, True), output


def test_without_the_flag_it_does_and_imports_nothing(tmp_path):
    save(tmp_path, harness(payload="HIT"))
    test = (
        "import sys\ndef test_a(): print(sorted(n for n in sys.modules if n.count('nyx_orch.orchestrator.')))"
    )
    write(tmp_path, {"test_a.py": test})
    code, output = run_pytest(tmp_path)
    assert (code, "['nyx_orch.orchestrator.pytest_plugin']" in output) == (0, True), output


def test_prove_works_where_the_flag_is_in_addopts(tmp_path):
    fixes.project(tmp_path, **{"pytest.ini": "[pytest]\naddopts = --nyx-orch\n"})
    assert fixes.prove("fix", cwd=tmp_path)[0] == 0
