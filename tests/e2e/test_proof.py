"""A silent spec passes only if it has shown, in this run, that it can still fire."""

import json

import pytest

from support.command import apply, nyx
from support.history import FIXED, VULNERABLE
from support.proofs import EDIT, check_row, fixed_repo, proved, traversal
from support.specs import errors, harness, run_table, save

BY_VARS = {
    "vars": {"module": "app"},
    "sandbox": {"env": {"MODULE": "{{ vars.module }}"}},
    "invoke": "import os; print(__import__(os.environ['MODULE']).read(@PAYLOAD))",
}
OLD_MODULE = {"vars": {"module": "legacy"}}
# A report that holds the canary, and that anybody may read.
PERMITTED = {
    "files": traversal()["files"] | {"reports/own.txt": {"template": "{{ canary }}"}},
    "witness": "own.txt",
}
ACCEPTS = {"expect": "not_confirmed"}
UNDO, GIT = {"undo": EDIT}, {"git": "v1"}
LEAK = "import base64, html, json, sys, urllib.parse\nleak = '<top \"secret\">' * (@PAYLOAD == 'bad')\n"
MARKER = {"output_contains": '<top "secret">'}
QUIET = "import app, sys, traceback\ntry: print(app.read(@PAYLOAD))\nexcept ValueError: "
OTHER_REFUSAL = {"invoke": QUIET + "pass"}
LOGS = {"invoke": QUIET + "traceback.print_exc()", "rejected_when": None}


def leaking(code, **keys):
    return harness(LEAK + code, **{"oracle": MARKER} | keys)


def logging(text, when="@PAYLOAD == 'bad'"):
    return harness(f"import sys\nif {when}: print({text!r}, file=sys.stderr)")


ELSEWHERE = "inconclusive marker_elsewhere"
TABLE = {
    "undo": ("fixed undo", traversal("repo", UNDO)),
    "git": (("fixed undo", "(Check the path)", "nyx-orch pin"), traversal("repo", GIT)),
    "vars": ("fixed vars", traversal("repo", OLD_MODULE, **BY_VARS)),
    "vars-silent": (
        "inconclusive baseline_not_confirmed",
        traversal("repo", {"vars": {"module": "twin"}}, **BY_VARS),
    ),
    "undo-and-vars": (
        "fixed undo",
        traversal("repo", {"undo": EDIT | {"file": "twin.py"}, "vars": {"module": "twin"}}, **BY_VARS),
    ),
    "nothing": (("inconclusive unproven", "baseline: {git: REV}", "witness: VALUE"), traversal("repo")),
    "accepted": ("not_confirmed", traversal("repo", **ACCEPTS)),
    "accepted-git": ("not_confirmed git", traversal("repo", GIT, **ACCEPTS)),
    "accepted-git-silent": (
        "inconclusive baseline_not_confirmed",
        traversal("repo", {"git": "fix"}, **ACCEPTS),
    ),
    "expects-the-bug": ("not_confirmed", traversal("repo", expect="confirmed")),
    "witness": ("not_confirmed witness", traversal("repo", **PERMITTED)),
    "witness-without-control": ("not_confirmed witness", traversal("repo", **PERMITTED, control=None)),
    "witness-and-undo": ("fixed undo witness", traversal("repo", UNDO, **PERMITTED)),
    "witness-silent": ("inconclusive witness_silent", traversal("repo", witness="march.txt")),
    "witness-silent-with-undo": ("inconclusive witness_silent", traversal("repo", UNDO, witness="march.txt")),
    "witness-silent-accepted": (
        "inconclusive witness_silent",
        traversal("repo", witness="march.txt", **ACCEPTS),
    ),
    "one-witness-fails": (
        ("inconclusive witness_silent", "witness 2"),
        traversal("repo", **PERMITTED | {"witness": ["own.txt", "gone.txt"]}),
    ),
    "witness-with-a-silent-undo": (
        "inconclusive baseline_not_confirmed",
        traversal("repo", {"undo": EDIT | {"file": "twin.py"}}, **PERMITTED),
    ),
    "open-with-a-silent-witness": ("confirmed", traversal("open", witness="march.txt")),
    "in-stderr": ((ELSEWHERE, "stderr"), leaking("print(leak, file=sys.stderr)")),
    "in-stdout": (ELSEWHERE, leaking("print(leak)", oracle={"stderr_contains": '<top "secret">'})),
    "in-json": ((ELSEWHERE, "JSON"), leaking("print(json.dumps(leak))")),
    "in-html": ((ELSEWHERE, "HTML"), leaking("print(html.escape(leak))")),
    "in-url": ((ELSEWHERE, "URL"), leaking("print(urllib.parse.quote_plus(leak))")),
    "in-base64": ((ELSEWHERE, "base64"), leaking("print(base64.b64encode(b'x' + leak.encode()))")),
    "in-the-control-too": ("not_confirmed", leaking("print(html.escape('<top \"secret\">'))")),
    "short-marker": ("not_confirmed", logging("HIT")),
    "escaped-payload": (
        "not_confirmed",
        harness("import html; print(html.escape(@PAYLOAD))", payload='<top "secret">', oracle=MARKER),
    ),
    "quoted-source": (
        "not_confirmed",
        harness(
            "if @PAYLOAD == 'bad': int('<top \"secret\">'[:1])",
            oracle=MARKER,
            rejected_when={"raised": "ValueError"},
        ),
    ),
    "elsewhere-is-never-waived": (
        ELSEWHERE,
        traversal("repo", UNDO, QUIET + "print(open('private.txt').read(), file=sys.stderr)"),
    ),
    "no-rejection": ("inconclusive rejection_missing", traversal("repo", GIT, **OTHER_REFUSAL)),
    "no-rejection-witness": (
        "inconclusive rejection_missing",
        traversal("repo", **OTHER_REFUSAL, **PERMITTED),
    ),
    "no-rejection-no-proof": ("inconclusive rejection_missing", traversal("repo", **OTHER_REFUSAL)),
    "no-rejection-undo": ("fixed undo", traversal("repo", UNDO, **OTHER_REFUSAL)),
    "no-rejection-vars": (
        "fixed vars",
        traversal("repo", OLD_MODULE, **BY_VARS, payload=["../private.txt"], rejected_when={"exit_code": 9})
        | {"harness": {"lang": "python", "invoke": f"try: {BY_VARS['invoke']}\nexcept ValueError: pass"}},
    ),
    "traceback": ("inconclusive error_swallowed", traversal("repo", GIT, **LOGS)),
    "traceback-undo": ("fixed undo", traversal("repo", UNDO, **LOGS)),
    "denied": ("inconclusive error_swallowed", logging("[Errno 30] Read-only file system: 'x'")),
    "denied-in-the-control-too": (
        "not_confirmed",
        logging("[Errno 30] Read-only file system: 'x'", "@PAYLOAD"),
    ),
    "not-found": ("not_confirmed", logging("[Errno 2] No such file or directory: 'x'")),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proof")
    fixed_repo(folder / "repo", {"legacy.py": VULNERABLE, "twin.py": FIXED})
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return run_table(folder, TABLE, files={"open/app.py": VULNERABLE})


@pytest.mark.parametrize("name", TABLE)
def test_verdict_and_proofs(results, name):
    check_row(TABLE, results, name)


def test_only_what_was_proved_or_accepted_passes(results):
    silent = {name for name, result in results.items() if result["verdict"] in ("fixed", "not_confirmed")}
    assert {name for name, result in results.items() if result["ok"]} == silent - {"expects-the-bug"}


def test_against_takes_the_place_of_the_specs_baseline(folder):
    table = {
        "none": ("fixed git", traversal("repo")),
        "own": ("fixed git", traversal("repo", {"undo": EDIT | {"file": "gone.py"}})),
        "no-waiver": ("inconclusive rejection_missing", traversal("repo", UNDO, **OTHER_REFUSAL)),
    }
    results = run_table(folder, table, "--against", "v1")
    for name in table:
        check_row(table, results, name)


def test_only_baseline_runs_just_that(folder):
    table = {name: TABLE[name] for name in ("undo", "git", "vars", "vars-silent")}
    results = run_table(folder, table, "--only", "baseline")
    assert {name: result["ok"] for name, result in results.items()} == {n: n != "vars-silent" for n in table}
    assert {run["variant"] for result in results.values() for run in result["runs"]} == {"baseline"}
    assert "fixed" not in {result["verdict"] for result in results.values()}

    done = nyx("apply", save(folder, traversal("repo"), "bare.yaml"), "--only", "baseline", cwd=folder)
    assert done.returncode == 2
    assert "has no `baseline`" in done.stderr


def test_every_report_shows_the_proofs(folder, tmp_path):
    formats = ("json", "junit", "sarif", "markdown", "html")
    flags = (word for each in formats for word in (f"--{each}", tmp_path / each))
    done = nyx("apply", save(folder, TABLE["witness-and-undo"][1]), *flags, cwd=folder)
    json_text, junit, sarif, markdown, page = ((tmp_path / each).read_text() for each in formats)
    assert done.returncode == 0
    assert all("undo and witness" in text for text in (done.stdout, junit, markdown))
    assert "proof: undo" in page
    assert "proof: witness" in page
    assert json.loads(json_text)["results"][0]["proofs"] == ["undo", "witness"]
    assert json.loads(sarif)["runs"][0]["properties"]["proofs"] == {"one": ["undo", "witness"]}


@pytest.mark.parametrize(
    "keys",
    [
        {"payload": [None]},
        {"control": ["good", None]},
        {"witness": [None]},
        {"oracle": {"output_contains": None}},
    ],
    ids=str,
)
def test_null_is_no_value(tmp_path, keys):
    assert "null" in str(errors(tmp_path, harness(**keys))[0])


@pytest.mark.parametrize(
    ("ignored", "wanted"),
    [("built.py", "inconclusive stale_build_output"), ("vendor/built.py", "fixed undo")],
)
def test_a_bug_that_shows_only_beside_todays_build_output_is_no_proof(tmp_path, ignored, wanted):
    invoke = """import app, sys
sys.path.append("vendor")
try: import built
except ImportError: sys.exit()
print(app.read(@PAYLOAD))"""
    repo = fixed_repo(tmp_path, {".gitignore": "built.py\nvendor/"})
    repo.write({ignored: ""})
    for name, baseline in (("undo", UNDO), ("git", GIT)):
        save(tmp_path, traversal(None, baseline, invoke, name=name), f"{name}.yaml")
    _, results = apply("undo.yaml", "git.yaml", cwd=tmp_path)
    assert [proved(result) for result in results] == [wanted] * 2
    assert all(("built.py" in result["message"]) != result["ok"] for result in results)
