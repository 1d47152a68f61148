"""`extends`, Steps files, and lists on a step."""

import subprocess
import sys

import pytest

from support.command import nyx, write
from support.specs import chain, errors, harness, load, outcome, run_table, save

V1 = {"apiVersion": "nyx-orch/v1"}


def base(**keys):
    return V1 | {"kind": "Base"} | keys


def steps(*entries, **keys):
    return V1 | {"kind": "Steps", "steps": list(entries)} | keys


def using(*entries, **keys):
    return chain(**keys) | {"steps": list(entries)}


def say(step_id, text, **keys):
    return {"id": step_id, "run": ["printf", "%s", text]} | keys


def saved(folder, files):
    for name, spec in files.items():
        save(folder, spec, name)


def test_mappings_merge_and_paths_stay_with_their_file(tmp_path):
    write(tmp_path, {"a/seed": "of a", "b/seed": "of b", "seed": "own", "app/x": ""})
    top = base(workspace="../app", tags=["top"], files={"a": {"file": "seed"}}, sandbox={"timeout": 7})
    middle = base(extends="../a/top.yaml", files={"b": {"file": "seed"}}, oracle={"output_contains": "X"})
    saved(tmp_path, {"a/top.yaml": top, "b/middle.yaml": middle})
    own = {"files": {"c": {"file": "seed"}}, "tags": ["own"], "sandbox": {"pids": 9}, "oracle": None}
    (case,) = load(tmp_path, harness(extends="b/middle.yaml", **own)).cases
    assert case.current.steps[0].files.sample == {"a": b"of a", "b": b"of b", "c": b"own"}
    assert (case.current.workspace, case.subject.tags) == (tmp_path / "app", ("own",))
    assert (case.current.sandbox.timeout, case.current.sandbox.pids) == (7, 9)


def test_an_unquoted_number_of_a_base_stays_one(tmp_path):
    text = "apiVersion: nyx-orch/v1\nkind: Base\noracle: {json: {path: a, equals: 1.50}}\n"
    save(tmp_path, text, "base.yaml")
    (inherits,) = load(tmp_path, harness(extends="base.yaml", oracle=None)).cases
    whole = save(tmp_path, harness(oracle=None)).read_text() + text.splitlines()[-1]
    assert inherits.current.oracle == load(tmp_path, whole).cases[0].current.oracle


LOGIN = steps(say("login", "{{ vars.user }}"), vars={"user": "ann"})
USE = {"uses": "x.yaml"}
EXTENDS = harness(extends="x.yaml")
UNDO = {"undo": {"file": "x.yaml", "replace": "kind", "with": "sort"}}
INVALID = {
    "typo in a base": (base(sandbox={"timeuot": 1}), EXTENDS | {"sandbox": {"pids": 9}}, "x", "unknown key"),
    "lost file of a base": (base(files={"a": {"file": "lost"}}), EXTENDS, "x", "there is no file"),
    "own key": (base(sandbox={"pids": 9}), EXTENDS | {"sandbox": {"pids": 0}}, "spec", "out of range"),
    "lacks a key": (base(), harness(extends="x.yaml", oracle=None), "spec", "lacks `oracle`"),
    "version": (base(apiVersion="nyx-orch/v9"), EXTENDS, "x", "cannot be `nyx-orch/v9`"),
    "no base": (harness(), EXTENDS, "spec", "not a file with one Base"),
    "several bases": (base(), harness(extends=["x.yaml"]), "spec", "one file"),
    "base circle": (base(extends="x.yaml"), EXTENDS, "x", "x.yaml -> x.yaml"),
    "base outside": (base(extends="/etc/passwd"), EXTENDS, "x", "outside what a spec may read"),
    "undo of a base": (base(), EXTENDS | {"baseline": UNDO}, "spec", "part of the test"),
    "undo of steps": (LOGIN, using(USE, baseline=UNDO), "spec", "part of the test"),
    "steps circle": (steps(USE), using(USE), "x", "x.yaml -> x.yaml"),
    "typo in steps": (steps(say("a", "{{ vars.lost }}")), using(USE), "x", "`vars.lost` is not defined"),
    "no steps": (V1 | {"kind": "Steps"}, using(USE), "x", "lacks `steps`"),
    "typo in with": (LOGIN, using(USE | {"with": {"usr": "bob"}}), "spec", "no variable `usr`"),
    "canary in with": (LOGIN, using(USE | {"with": {"user": "{{ canary }}"}}), "spec", "`canary` is not"),
    "ignored key": (LOGIN, using(USE | {"check": {"exit_code": 0}}), "spec", "would do nothing"),
    "used twice": (LOGIN, using(USE, USE), "spec", "is called `login` too"),
    "with for a harness": (harness(), chain(USE | {"with": {"a": 1}}), "spec", "takes `with`"),
    "harness with no id": (harness(), using(USE), "spec", "needs an `id`"),
    "baseline alters with": (
        steps({"id": "a", "run": "echo @PAYLOAD", "payload": {"template": "{{ vars.user }}"}}),
        using(USE | {"with": {"user": "{{ vars.u }}"}}, vars={"u": "a"}, baseline={"vars": {"u": "b"}}),
        "spec",
        "another test",
    ),
    "too many passes": (
        base(),
        chain(*[{"run": "echo @PAYLOAD", "payload": "x", "control": list("abcdefghijk")}] * 4),
        "spec",
        "10,000 passes",
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_an_error_points_at_the_file_that_wrote_the_key(tmp_path, name):
    shared, spec, file, message = INVALID[name]
    save(tmp_path, shared, "x.yaml")
    (problem,) = errors(tmp_path, spec)
    assert message in problem.message
    assert problem.place.file.endswith(f"{file}.yaml") and problem.place.line


def test_depth_and_size_are_bounded(tmp_path):
    for at in range(20):
        twice = [{"id": name, "uses": f"s{at + 1}.yaml"} for name in "ab"]
        saved(tmp_path, {f"b{at}.yaml": base(extends=f"b{at + 1}.yaml"), f"s{at}.yaml": steps(*twice)})
    save(tmp_path, LOGIN, "s20.yaml")
    for spec, limit in [
        (harness(extends="b0.yaml"), "limit of 16 files"),
        (using({"uses": "s0.yaml"}), "limit of 16 files"),
        (using({"uses": "s8.yaml"}), "more steps than the limit"),
    ]:
        assert any(limit in problem.message for problem in errors(tmp_path, spec))


def test_shared_files_count_in_the_hash_of_every_case(tmp_path):
    spec, hashes = using(USE, extends="base.yaml", matrix={"n": [1, 2]}), set()
    for files in (
        {"x.yaml": LOGIN, "base.yaml": base()},
        {"base.yaml": base(replay=1)},
        {"x.yaml": LOGIN | {"name": "n"}},
    ):
        saved(tmp_path, files)
        cases = load(tmp_path, spec).cases
        hashes |= {case.subject.spec_sha256 for case in cases}
        assert all(
            {tmp_path / "x.yaml", tmp_path / "base.yaml"} <= {*case.mentions.values()} for case in cases
        )
    assert len(hashes) == 3


def test_a_step_reads_the_whole_output_of_its_own_files_step(tmp_path):
    save(tmp_path, steps(say("a", "x"), say("b", "{{ steps.a.stdout }}")), "x.yaml")
    (case,) = load(tmp_path, using(say("a", "y"), USE | {"id": "in"})).cases
    assert case.current.steps[-1].reads_output_of == {"in_a"}


def test_shared_files_are_skipped_and_never_pass_alone(tmp_path):
    saved(tmp_path, {"base.yaml": base(), "x.yaml": LOGIN, "spec.yaml": using(USE, extends="base.yaml")})
    assert nyx("validate", ".", "base.yaml", cwd=tmp_path).stdout == "1 spec is valid\n"
    assert nyx("plan", ".", cwd=tmp_path).returncode == 0
    collect = [sys.executable, "-m", "pytest", "--nyx-orch", "--collect-only", "-q"]
    collected = subprocess.run(collect, cwd=tmp_path, capture_output=True, text=True)
    assert collected.returncode == 0 and "1 test collected" in collected.stdout
    alone = nyx("apply", "base.yaml", "x.yaml", cwd=tmp_path)
    assert alone.returncode == 2 and "never run alone" in alone.stderr


def test_steps_and_lists_run(tmp_path):
    token = {"outputs": {"token": {"regex": "(.+)"}}}
    login = steps(
        say("form", "{{ vars.user }}{{ vars.mark }}", **token),
        say("login", "<{{ steps.form.outputs.token }}>", **token),
        vars={"user": "ann"},
    )
    both = steps(
        {"id": "b", "uses": "login.yaml", "with": {"user": "bob"}}, say("end", "{{ steps.b_login.stdout }}")
    )
    saved(
        tmp_path, {"lib/login.yaml": login, "lib/both.yaml": both, "lib/base.yaml": base(vars={"mark": "!"})}
    )
    save(tmp_path, harness(extends="base.yaml", payload={"template": "HIT{{ vars.mark }}"}), "lib/used.yaml")
    last = {"id": "last", "payload": "HIT", "control": "good"}
    last["run"] = ["echo", "{{ steps.x_end.stdout }}{{ steps.y_login.outputs.token }}{{ payload }}"]
    guard = {"run": "case @PAYLOAD in no*) exit 9;; odd) exit 1;; esac; echo @PAYLOAD", "control": "good"}
    guard["rejected_when"] = {"exit_code": 9}
    table = {
        "nested": (
            "confirmed oracle_fired",
            using(
                say("form", "outer", **token),
                {"id": "x", "uses": "lib/both.yaml"},
                {"id": "y", "uses": "lib/login.yaml"},
                last,
                extends="lib/base.yaml",
                vars={"user": "the chain's"},
                oracle={"output_contains": "<bob!><ann!>HIT"},
            ),
        ),
        "used-extends": ("confirmed oracle_fired", chain({"uses": "lib/used.yaml"})),
        "last-fires": ("confirmed oracle_fired", chain(guard | {"payload": ["no1", "no2", "HIT"]})),
        "all-rejected": ("not_confirmed rejected at s0", chain(guard | {"payload": ["no1", "no2"]})),
        "one-breaks": ("inconclusive step_failed at s0", chain(guard | {"payload": ["no1", "odd"]})),
        "one-control-fails": (
            "errored control_failed at s0",
            chain(guard | {"payload": "no1", "control": ["good", "odd"]}),
        ),
    }
    results = run_table(tmp_path, table)
    assert {name: outcome(each) for name, each in results.items()} == {n: w for n, (w, _) in table.items()}
    assert results["nested"]["step_ids"] == [
        "form",
        "x_b_form",
        "x_b_login",
        "x_end",
        "y_form",
        "y_login",
        "last",
    ]
