"""Each promise of docs/security.md names a test, and that test fails once the guard is taken out."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from support.backends import TIERS, opened
from support.command import ROOT

ROWS = re.findall(r"^\| ([A-Z]\d+) \|.*\|(.*)\|$", (ROOT / "docs/security.md").read_text(), re.MULTILINE)
PROMISES = {number: re.findall(r"`(\w+)`", tests) for number, tests in ROWS}
BIRDCAGE = "backends/birdcage"

# For a promise: the file of one of its guards, the guard, what takes its place, and which cases to run.
GUARDS = {
    "S6": ("backends/selection.py", "self._minimum is Strength.NONE", "True", "arguments0"),
    "S7": ("backends/birdcage/backend.py", "raise_if_shortage(reasons[-1])", "pass", "28"),
    "A3": ("backends/view/copying.py", "name in ALWAYS_HIDDEN", "False", "landlock"),
    "A8": (f"{BIRDCAGE}/supervisor/filesystem.py", "if name in withheld:", "if False:", "landlock"),
    "A9": ("backends/selection.py", "self._sweeper.watch(paths)", "pass", "auto"),
    "A10": (f"{BIRDCAGE}/syscall_broker/accepts.py", "is_stranger(connection)", "False", "landlock"),
    "B1": (f"{BIRDCAGE}/syscall_broker/metadata.py", "for root in writable", "for root in '/'", "landlock"),
    "B4": (f"{BIRDCAGE}/syscall_broker/sockets.py", "if address in self._reachable:", "if True:", "landlock"),
    "B7": (f"{BIRDCAGE}/supervisor/launcher.py", "libc.drop_privileges,", "", "namespaces"),
    "B8": (f"{BIRDCAGE}/supervisor/launcher.py", "os.setsid,", "", "landlock"),
    "M1": ("backends/birdcage/seatbelt.py", "(deny default)", "(allow default)", "profile"),
}


@pytest.fixture(scope="module")
def tests():
    """The file and the syntax tree of every test, by name."""
    return {
        node.name: (path, node)
        for path in (ROOT / "tests").rglob("test_*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    }


def test_every_promise_names_tests_that_run(tests):
    assert len(PROMISES) == len(ROWS) and GUARDS.keys() <= PROMISES.keys()
    for number, names in PROMISES.items():
        assert names and set(names) <= tests.keys(), number
        marks = [ast.unparse(mark) for name in names for mark in tests[name][1].decorator_list]
        assert not any(re.match(r"pytest\.mark\.(skip|xfail)\b", mark) for mark in marks), number


@pytest.mark.parametrize("number", GUARDS)
def test_taking_a_guard_out_fails_its_promises_test(tests, tmp_path, number):
    for tier in TIERS:
        with opened(tier):
            pass
    if number in ("A10", "B7") and os.geteuid() != 0:
        pytest.skip("only root has capabilities to lose, and can act as another user")
    # Ahead of the installed package on the path, for the test and for each command that it starts.
    package = tmp_path / "nyx_orch"
    for name in ("backends", "env_builder", "orchestrator", "schemas"):
        shutil.copytree(ROOT / name, package / name)
    (package / "__init__.py").touch()
    file, guard, stand_in, cases = GUARDS[number]
    source = (package / file).read_text()
    assert source.count(guard) == 1, f"the guard of {number} has moved"
    (package / file).write_text(source.replace(guard, stand_in))

    chosen = [f"{tests[name][0]}::{name}" for name in PROMISES[number]]
    options = ["-xq", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 't'}", "-k", f"{cases} and not abi"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *chosen],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert re.search(r"^E +(assert|AssertionError|Failed: DID NOT RAISE)", done.stdout, re.M), done.stdout
