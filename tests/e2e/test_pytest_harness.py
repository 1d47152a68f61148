"""`harness.pytest`: what each outcome of a project's own test counts as."""

import sys
import venv

import pytest

from support.command import apply, nyx, write
from support.history import Repo
from support.specs import errors, outcome, run_one, run_table, save

APP = """
    def check(name):
        if ".." in name:
            raise ValueError("not a report")
        return name
"""
GUARD = {"file": "app.py", "replace": 'raise ValueError("not a report")'}
TESTS = """
    import os, sys, time, unittest
    import pytest
    import app

    def is_open():
        try:
            return bool(app.check("../x"))
        except ValueError:
            return False

    def test_raises():
        with pytest.raises(ValueError, match="not a report"):
            app.check("../x")

    def test_asserts():
        assert not is_open()

    def test_harmless():
        assert app.check("a") == "a"

    def test_fails():
        assert 1 == 2

    @pytest.mark.parametrize("name", ["../{{ x }}", pytest.param("..", marks=pytest.mark.skip)])
    def test_rows(name):
        with pytest.raises(ValueError):
            app.check(name)

    @pytest.mark.skip(reason="not here")
    def test_skipped(): ...

    @pytest.mark.xfail
    def test_xfail():
        assert not is_open()

    def test_only_while_open():
        if not is_open():
            pytest.skip("fixed")
        assert False

    @pytest.fixture
    def guarded():
        assert not is_open()

    def test_fixture(guarded): ...

    def test_other_platform(monkeypatch):
        monkeypatch.setattr(os, "name", "nt")
        assert not is_open()

    def test_sleeps():
        time.sleep(600)

    def test_exits():
        os._exit(0)

    def test_stops_pytest():
        pytest.exit("enough", returncode=0)

    async def test_async(): ...

    class Unit(unittest.TestCase):
        def test_subtest(self):
            for name in ("..", "../x"):
                with self.subTest(name), self.assertRaisesRegex(ValueError, "not a report"):
                    app.check(name)

    class SetUp(unittest.TestCase):
        def setUp(self):
            self.assertFalse(is_open())

        def test_nothing(self): ...
"""
FILES = {
    "app.py": APP,
    "tests/test_app.py": TESTS,
    "tests/test_broken.py": "import no_such_module\n",
    "tests/test_absent.py": "import pytest\npytest.importorskip('no_such_module')\n",
    "pytest.ini": "[pytest]\naddopts = -x -n2 -p no:hypothesispytest\nfilterwarnings = error\n",
}


def spec(*names, undo="pass", control=None, code=None, **keys):
    ids = [name if ".py" in name else f"tests/test_app.py::{name}" for name in names]
    harness = {"pytest": ids, "runtime": sys.executable} | (code or {})
    whole = {"apiVersion": "nyx-orch/v1", "kind": "Harness", "name": "one", "harness": harness, "replay": 0}
    whole |= {"baseline": {"undo": GUARD | {"with": undo}}} if undo else {"expect": "not_confirmed"}
    return whole | ({"control": f"tests/test_app.py::{control}"} if control else {}) | keys


FIXED, BLIND = "fixed oracle_silent", "inconclusive baseline_not_confirmed"
NO_TEST, ERROR = "inconclusive no_test", "inconclusive test_error"
SLEEP = "__import__('time').sleep(60)"
# name: ((outcome, a part of its message), spec)
TABLE = {
    "raises": ((FIXED, "::test_raises failed: DID NOT RAISE"), spec("test_raises", control="test_harmless")),
    "asserts": ((FIXED, "::test_asserts failed"), spec("test_harmless", "test_asserts", "test_skipped")),
    "rows": ((FIXED, "::test_rows[../{{ x }}] failed"), spec("test_rows")),
    "one-row": ((FIXED, "DID NOT RAISE"), spec("test_rows[../{{ x }}]")),
    "subtest": ((FIXED, "ValueError not raised"), spec("Unit")),
    "patched-os": ((FIXED, "test_other_platform"), spec("test_other_platform")),
    "open": (("confirmed oracle_fired", "assert 1 == 2"), spec("test_exits_not", "test_fails")),
    "fails-then-sleeps": (("confirmed oracle_fired", "1 == 2"), spec("test_fails", "test_sleeps", undo=None)),
    "blind": ((BLIND, "silent"), spec("test_harmless")),
    "reworded": ((BLIND, "in other words"), spec("test_raises", undo="raise ValueError('no')")),
    "reworded-unit": ((BLIND, "in other words"), spec("Unit", undo="raise ValueError('no')")),
    "other-error": ((BLIND, "`oracle: {raised: KeyError}`"), spec("test_raises", undo="raise KeyError")),
    "own-assert": ((BLIND, "raised AssertionError"), spec("test_raises", undo="assert False")),
    "named-error": (
        (FIXED, "raised KeyError"),
        spec("test_raises", undo="raise KeyError", oracle={"raised": "LookupError"}),
    ),
    "hangs": ((BLIND, "{slower_than: "), spec("test_raises", undo=SLEEP, sandbox={"timeout": "5s"})),
    "slow": ((FIXED, "::test_raises"), spec("test_raises", undo=SLEEP, oracle={"slower_than": "2s"})),
    "fixture": ((BLIND, "in a fixture"), spec("test_fixture")),
    "set-up": ((BLIND, "in a fixture"), spec("SetUp")),
    "broken-undo": ((BLIND, "cannot be collected"), spec("test_raises", undo="(")),
    "control-breaks": ((BLIND, "control failed"), spec("test_raises", control="test_asserts")),
    "control-fails": (("errored control_failed", "::test_fails"), spec("test_raises", control="test_fails")),
    "control-skipped": (("errored control_failed", "skipped"), spec("test_raises", control="test_skipped")),
    "skipped": ((NO_TEST, "was skipped: not here"), spec("test_skipped")),
    "skipped-file": ((NO_TEST, "was skipped: could not import"), spec("tests/test_absent.py::test_a")),
    "skipped-unproved": ((NO_TEST, "was skipped"), spec("test_harmless", "test_skipped", undo=None)),
    "skipped-today": ((NO_TEST, "on today's code it is skip"), spec("test_harmless", "test_only_while_open")),
    "xfail": ((NO_TEST, "an expected failure"), spec("test_xfail")),
    "missing": ((NO_TEST, "::test_gone was not found"), spec("test_raises", "test_gone")),
    "missing-file": ((NO_TEST, "was not found"), spec("tests/test_gone.py")),
    "deselected": ((NO_TEST, "was not found"), spec("test_raises", code={"args": ["-k", "harmless"]})),
    "uncollected": (("errored setup_failed", "No module named 'no_such"), spec("tests/test_broken.py")),
    "wrong-flag": (("errored setup_failed", "--no-such"), spec("test_raises", code={"args": ["--no-such"]})),
    "exits": ((ERROR, "never ended"), spec("test_harmless", "test_exits", undo=None)),
    "stops": ((ERROR, "test_stops_pytest"), spec("test_harmless", "test_stops_pytest", undo=None)),
    "async": ((ERROR, "test_async"), spec("test_async", undo=None)),
    "collect-only": ((ERROR, "did not run"), spec("test_raises", undo=None, code={"args": ["--co"]})),
}
OURS = ("--allow-path", sys.prefix, "--allow-path", sys.base_prefix)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_table(tmp_path_factory.mktemp("table"), TABLE, *OURS, "-j2", files=FILES)


@pytest.mark.parametrize("name", TABLE)
def test_outcomes(results, name):
    (wanted, words), result = TABLE[name][0], results[name]
    assert (outcome(result), words in result["message"]) == (wanted, True), result["message"]


def test_a_long_run_ends_once_a_test_has_failed(results):
    (run,) = results["fails-then-sleeps"]["runs"]
    assert "test_sleeps never ended" in str(run["faults"])


def test_no_pytest(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    write(tmp_path, FILES)
    result = run_one(tmp_path, spec("test_raises", code={"runtime": "env/bin/python"}), *OURS)
    assert outcome(result) == "errored setup_failed"
    assert "env/bin/python has no pytest" in result["message"]


def test_a_copy_that_shadows_the_tree_never_passes(tmp_path):
    """Today's code has the bug, and the installed copy does not."""
    files = {"lib/app/__init__.py": "def check(name): return name", "tests/test_app.py": TESTS}
    write(tmp_path, {f"project/{name}": text for name, text in files.items()})
    write(tmp_path, {"installed/app/__init__.py": APP})
    sandbox = {"allow_read": ["../installed"], "env": {"PYTHONPATH": str(tmp_path / "installed")}}
    shadowed = spec("test_raises", undo=None, sandbox=sandbox)
    result = run_one(tmp_path / "project", shadowed, *OURS, "--allow-path", tmp_path)
    assert outcome(result) == "errored setup_failed"
    assert "which shadows the project's own in lib/" in result["message"]


def test_coverage_is_off_before_it_starts(tmp_path):
    """pytest-cov does not wait for the last parsing of the flags, and nor does this stand-in."""
    plugin = """
        def pytest_addoption(parser):
            parser.addoption("--no-cov", action="store_true")

        def pytest_load_initial_conftests(early_config):
            assert early_config.known_args_namespace.no_cov
    """
    settings = "[pytest]\naddopts = -p pytest_cov"
    write(
        tmp_path, {"app.py": APP, "tests/test_app.py": TESTS, "pytest_cov.py": plugin, "pytest.ini": settings}
    )
    assert run_one(tmp_path, spec("test_fails", undo=None), *OURS)["verdict"] == "confirmed"


@pytest.mark.parametrize("baseline", [{"git": "old"}, {"undo": {"commit": "HEAD"}}])
def test_tests_never_go_back(tmp_path, baseline):
    repo = Repo(tmp_path)
    repo.commit({"app.py": "def check(name):\n    return name\n", "tests/helper.py": ""}, tag="old")
    test = "from helper import *\ndef test_it(name):\n    with raises(ValueError):\n        check(name)\n"
    helper = "from app import check\nfrom pytest import raises\n"
    fixture = "import pytest\n@pytest.fixture\ndef name():\n    return '..'\n"
    repo.commit({"app.py": APP, "tests/test_app.py": test, "tests/helper.py": helper, "conftest.py": fixture})
    save(tmp_path, spec("test_it", baseline=baseline))
    code, (result,) = apply("spec.yaml", *OURS, cwd=tmp_path)
    assert (code, result["verdict"]) == (0, "fixed"), result["message"]


def test_an_undo_may_not_name_a_test(tmp_path):
    write(tmp_path, FILES)
    undo = {"undo": {"file": "tests/test_app.py", "replace": "1 == 2", "with": "1"}}
    save(tmp_path, spec("test_raises", baseline=undo))
    done = nyx("apply", "spec.yaml", *OURS, cwd=tmp_path)
    assert done.returncode == 2
    assert "is part of the test" in done.stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"payload": "x"}, "`payload` would do nothing"),
        ({"rejected_when": {"exit_code": 1}}, "`rejected_when` would do nothing"),
        ({"oracle": {"exit_code": 1}}, "`exit_code` cannot judge a test"),
        ({"control": "test_raises"}, "cannot both show the bug and be a control"),
        ({"code": {"lang": "python"}}, "`lang` would do nothing"),
        ({"code": {"pytest": "../test_a.py::b"}}, "is not inside the view"),
    ],
)
def test_invalid(tmp_path, keys, words):
    write(tmp_path, FILES)
    invalid = spec("test_raises", **keys)
    del invalid["harness"]["runtime"]
    assert words in errors(tmp_path, invalid)[0].message
