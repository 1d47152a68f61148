"""Tests of any runner that writes JUnit XML, as a harness and under `prove`."""

import shlex
import shutil

import pytest
import yaml

from support.command import apply, nyx
from support.fixes import prove
from support.history import Repo
from support.host import lacking
from support.specs import errors, outcome, run_table

PASS, FAIL = '<testcase classname="C" name="{}"/>', '<testcase classname="C" name="{}"><failure/></testcase>'
SKIP = '<testcase classname="C" name="{}"><skipped/></testcase>'
NO_SETUP = "errored setup_failed"
NO_TEST = "inconclusive no_test"
UNPROVED = "inconclusive baseline_not_confirmed"
UNDO = {"undo": {"file": "guard", "replace": "on", "with": "off"}}


def xml(*cases):
    named = (case.format(name) for case, name in zip(cases, "abc", strict=False))
    return f"<testsuite>{''.join(named)}</testsuite>"


def writes(*cases, to="out/a.xml"):
    return f"echo {shlex.quote(xml(*cases))} >{to}"


def spec(today, undone=None, harness=None, **keys):
    script = f"if grep -q on guard; then {today}; else {undone}; fi" if undone else today
    return {
        "apiVersion": "nyx-orch/v1",
        "kind": "Harness",
        "name": "one",
        "harness": {"tests": ["sh", "-c", script], "junit": "out/a.xml"} | (harness or {}),
        **({"baseline": UNDO} if undone else {"expect": "not_confirmed"}),
        **keys,
    }


SLOW = '<testcase name="a" time="9"/>'
RAISES = '<testcase name="a"><error type="a.Boom"/></testcase>'
TABLE = {
    "proof": ("fixed oracle_silent", spec(writes(PASS, PASS), writes(FAIL, PASS) + "; exit 1", control="b")),
    "fails-today": ("confirmed oracle_fired", spec(writes(PASS, FAIL))),
    "others-fail": (
        "not_confirmed oracle_silent",
        spec(writes(PASS, FAIL) + "; exit 1", harness={"only": "C::a"}),
    ),
    "folder": (
        "confirmed oracle_fired",
        spec(f"{writes(PASS)}; {writes(PASS, FAIL, to='out/b.xml')}", harness={"junit": "out"}),
    ),
    "stale-pass": (NO_SETUP, spec("true")),
    "stale-fixture": (NO_SETUP, spec("true", files={"out/b.xml": xml(PASS)}, harness={"junit": "out/*.xml"})),
    "stale-from-the-build": (NO_SETUP, spec("true", build={"run": writes(PASS)})),
    "stale-failure": (UNPROVED, spec(writes(PASS, to="old.xml"), "exit 1", {"junit": "old.xml"})),
    "cut": (NO_SETUP, spec(f"{writes(PASS, PASS)}; truncate -s -9 out/a.xml")),
    "empty": (NO_TEST, spec(writes())),
    "skipped": (NO_TEST, spec(writes(PASS, SKIP))),
    "missing": (NO_TEST, spec(writes(PASS), harness={"only": ["a", "gone"]})),
    "skipped-today": (NO_TEST, spec(writes(PASS, SKIP), writes(PASS, FAIL))),
    "only-on-the-baseline": (NO_TEST, spec(writes(PASS), writes(PASS, FAIL))),
    "blames-no-test": ("inconclusive test_error", spec(writes(PASS) + "; exit 2")),
    "broken-undo": (UNPROVED, spec(writes(PASS, PASS), writes(FAIL, FAIL), control="b")),
    "hangs": ("inconclusive timed_out", spec(writes(PASS) + "; sleep 60", sandbox={"timeout": "1s"})),
    "raises": ("inconclusive test_error", spec(writes(RAISES))),
    "raised-oracle": ("confirmed oracle_fired", spec(writes(RAISES), oracle={"raised": "Boom"})),
    "slow-oracle": ("confirmed oracle_fired", spec(writes(SLOW), oracle={"slower_than": "1s"})),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {"guard": "on", "out/a.xml": xml(PASS), "old.xml": xml(FAIL)}
    return run_table(tmp_path_factory.mktemp("junit"), TABLE, files=files)


@pytest.mark.parametrize("name", TABLE)
def test_verdict(results, name):
    assert outcome(results[name]) == TABLE[name][0], results[name]["message"]


@pytest.mark.parametrize(
    ("harness", "words"),
    [
        ({"tests": ["true"]}, "lacks `junit`"),
        ({"tests": ["true"], "junit": "../a.xml"}, "view"),
        ({"tests": ["true"], "junit": "a.xml", "lang": "sh"}, "would do nothing"),
    ],
)
def test_bad_keys(tmp_path, harness, words):
    (problem,) = errors(tmp_path, spec("true") | {"harness": harness})
    assert words in problem.message + problem.hint


OLD = """\
const test = require('node:test'), assert = require('assert'), clean = require('../built.js')
test('trims', () => {
  assert.equal(clean(' a'), 'a')
})
"""
NEW = "test('refuses \"..\"', () => {\n  assert.throws(() => clean('..'))\n})\n"
CODE = "module.exports = (name) => {\n%s  return name.trim()\n}\n"
RUNNER = "node --test --test-reporter=junit --test-reporter-destination=out.xml test/clean.js"


def test_prove_with_a_runner_and_a_build(tmp_path):
    if not shutil.which("node"):
        lacking("node is not installed")
    repo = Repo(tmp_path)
    repo.commit({"clean.js": CODE % "", "test/clean.js": OLD})
    repo.commit({"clean.js": CODE % "  if (name === '..') throw Error()\n", "test/clean.js": OLD + NEW})
    # The fix no longer reverts.
    repo.commit({"clean.js": CODE % "  if (name.includes('..')) throw Error()\n"})
    flags = ("--runner", RUNNER, "--runner-xml", "out.xml", "--build", "cp clean.js built.js", "--tool", "cp")
    code, (result,) = prove("HEAD~", *flags, "--write", "security", cwd=tmp_path)
    assert code == 0, result["message"]
    assert "puts back the old clean.js" in result["message"]
    (saved,) = tmp_path.glob("security/*.yaml")
    written = yaml.safe_load(saved.read_text())
    assert (written["harness"]["only"], written["control"]) == (['refuses ".."'], ["trims"])
    repo.write({"clean.js": CODE % ""})
    assert outcome(apply("security", cwd=tmp_path)[1][0]) == "confirmed oracle_fired"


def test_a_runner_needs_its_xml(tmp_path):
    assert "go together" in nyx("prove", "HEAD", "--runner", "true", cwd=tmp_path).stderr
