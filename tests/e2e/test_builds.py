"""`build`, `harness.command` and `{files: GLOB}`. No old or shared product may decide a verdict."""

import json
import os
import shutil
import subprocess
import time

import pytest

from nyx_orch.orchestrator import api
from support.backends import TIERS
from support.command import ROOT, apply, nyx, write
from support.history import Repo
from support.host import lacking
from support.specs import chain, errors, harness, outcome, run_one, run_table, save

GUARD = 'test "$1" = bad && exit 0'
APP = f'#!/bin/sh\n{GUARD}\ntest "$1" = bad && echo HIT\ncat stamp\n'
# Each build leaves a word of its own, which its runs print.
BUILD = {"run": "cp app.sh app\nchmod +x app\nod -An -N8 -tx8 /dev/urandom > stamp"}
UNDO = {"undo": {"file": "app.sh", "replace": GUARD, "with": ":"}}
C_GUARD = 'if (!strcmp(argv[1], "bad")) return 0;'
C_PROJECT = {
    "Makefile": "app: main.o\n\tcc main.o -o app\nmain.o: main.c\n\tcc -c main.c\n"
    "main.c: main.in\n\tcp main.in $@\n",
    "main.in": f"""
        #include <stdio.h>
        #include <string.h>
        int main(int argc, char **argv) {{ {C_GUARD} puts(strcmp(argv[1], "bad") ? "fine" : "HIT"); }}
    """,
}


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"there is no {program}")


def command(*argv, stdin=None, **keys):
    program = {"command": list(argv or ("./app", "@PAYLOAD"))} | ({"stdin": stdin} if stdin else {})
    return harness(**keys) | {"harness": program}


def printed(*results):
    steps = (step for result in results for run in result["runs"] for step in run["steps"])
    return {word for step in steps for word in step["output"]["text"].split()} - {"HIT"}


@pytest.mark.parametrize("tier", TIERS)
def test_a_build_runs_once_for_each_variant_and_is_shared_only_between_equals(tmp_path, tier):
    built = {"build": BUILD, "baseline": UNDO}
    served = {"web": {"command": ["python3", "-m", "http.server", "--bind", "127.0.0.1", "$PORT"]}}
    fetch = {"http": {"service": "web", "path": "/{{ payload }}"}, "payload": "hit", "control": "stamp"}
    fixtures = {"plain": "old", "secret": {"template": "{{ canary }}"}, "sent": {"template": "{{ payload }}"}}
    variables = {"env": {"PLAIN": "a", "SECRET": "{{ canary }}"}}
    sees = 'test ! -e secret; test ! -e sent; test "$PLAIN$OWN$SECRET$NYX_CANARY" = ab; echo new > plain'
    shows = "test -s secret && test $(cat plain) = new && test $(cat sent) = bad && echo HIT; true"
    table = {
        "one": ("fixed oracle_silent", command(**built)),
        "two": ("fixed oracle_silent", command(**built, control=["a", "b"])),
        "other": ("fixed oracle_silent", command(**built | {"build": BUILD | {"env": {"A": "1"}}})),
        "served": (
            "confirmed oracle_fired",
            chain(fetch, build={"run": "echo HIT > hit; touch stamp"}, environment={"services": served}),
        ),
        "fixtures": (
            "confirmed oracle_fired",
            harness(shows, "sh", files=fixtures, sandbox=variables, build={"run": sees, "env": {"OWN": "b"}}),
        ),
        "early-failure": ("errored build_failed", command(build={"run": f"false\n{BUILD['run']}"})),
        "no-compiler": ("errored build_failed", command(build={"run": ["no-such-compiler"]})),
        "slow": ("errored build_failed", command(build={"run": "sleep 60", "timeout": "200ms"})),
        "undo-breaks-it": (
            "inconclusive baseline_not_confirmed",
            command(build={"run": f"grep -q exit app.sh\n{BUILD['run']}"}, baseline=UNDO),
        ),
        "link-out": (
            "errored build_failed",
            chain(
                fetch,
                build={"run": f"rm -r web; ln -s {tmp_path}/host web"},
                environment={"services": {"web": served["web"] | {"workspace": "web"}}},
            ),
        ),
    }
    write(tmp_path, {"host/hit": "HIT", "host/stamp": ""})
    project, env = tmp_path / "project", {"NYX_ORCH_BIRDCAGE_TIER": tier}
    results = run_table(project, table, files={"app.sh": APP, "web/stamp": ""}, env=env)
    assert {name: outcome(each) for name, each in results.items()} == {n: w for n, (w, _) in table.items()}
    assert len(printed(results["one"], results["two"])) == 2
    assert len(printed(results["one"], results["other"])) == 4
    assert not (project / "app").exists()


@pytest.mark.parametrize("has_git", [True, False])
def test_newer_products_in_the_workspace_decide_nothing(tmp_path, has_git):
    needs("cc", "make")
    write(tmp_path, C_PROJECT | {".gitignore": "app\nmain.[co]\n"})
    if has_git:
        Repo(tmp_path).commit()
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)
    for later, name in enumerate(("main.c", "main.o", "app")[not has_git :], start=1):
        os.utime(tmp_path / name, (time.time() + 1000 * later,) * 2)
    made = {"tools": ["make"], "build": {"run": "make"}}
    undo = {"undo": {"file": "main.in", "replace": C_GUARD, "with": ""}}
    table = {
        "undone": ("fixed oracle_silent", command(**made, baseline=undo)),
        "not-made": ("errored build_failed", command(build={"run": "true"})),
        "not-made-in-a-script": (
            "errored control_failed",
            harness("./app @PAYLOAD", "sh", build={"run": "true"}),
        ),
    }
    results = run_table(tmp_path, table)
    assert {name: outcome(each) for name, each in results.items()} == {n: w for n, (w, _) in table.items()}

    # The bug comes back, in a file that looks older than the products of the fixed code.
    source = tmp_path / ("main.in" if has_git else "main.c")
    source.write_text(source.read_text().replace(C_GUARD, ""))
    for name in (tmp_path / "main.in", source):
        os.utime(name, (time.time() - 5000,) * 2)
    assert outcome(run_one(tmp_path, command(**made))) == "confirmed oracle_fired"


def test_a_failed_build_shows_the_first_errors(tmp_path):
    needs("cc")
    write(tmp_path, {"a.c": "".join(f"int f{n}() {{ return missing_{n}; }}\n" for n in range(50))})
    result = run_one(tmp_path, command(tools=["cc"], build={"run": "seq 100; cc -c a.c"}, payload=["a", "b"]))
    assert (outcome(result), len(result["runs"])) == ("errored build_failed", 1)
    assert "a.c:1:" in result["message"] and "missing_49" not in result["message"]


def test_each_commit_is_built_for_bisect_pin_and_exec(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"app.sh": APP.replace(GUARD, ":")}, tag="old")
    repo.commit({"notes": "a"})
    fix = repo.commit({"app.sh": APP})
    repo.commit({"notes": "b"})
    spec = save(tmp_path, command(build=BUILD, baseline={"git": "old"}))
    assert f"{fix[:12]} fixed the bug" in nyx("bisect", spec, cwd=tmp_path).stdout
    assert nyx("pin", spec, "--write", cwd=tmp_path).returncode == 0
    assert "undo" in spec.read_text()
    assert "HIT" in nyx("exec", "--spec", spec, "--baseline", "--", "./app", "bad", cwd=tmp_path).stdout
    assert nyx("exec", "--spec", spec, "--no-build", "--", "ls", "app", cwd=tmp_path).returncode == 2
    assert "cp app.sh app" in nyx("plan", spec, cwd=tmp_path).stdout


def test_a_session_builds_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec, verdicts = save(tmp_path, command(build=BUILD)), []
    with api.Session() as session:
        for text in (APP, APP.replace(GUARD, ":")):
            write(tmp_path, {"app.sh": text})
            verdicts += [result.verdict for result in session.results(api.load(spec))]
    assert verdicts == ["not_confirmed", "confirmed"]


@pytest.mark.parametrize("tier", TIERS)
def test_a_sanitized_program_runs_alone_and_in_a_script(tmp_path, tier):
    needs("cc")
    shutil.copytree(ROOT / "specs/crash-files", tmp_path, dirs_exist_ok=True)
    text = (tmp_path / "spec.yaml").read_text().replace("name: record", "name: script")
    script = 'lang: sh, invoke: "cat $NYX_PAYLOAD_PATH | ./record"'
    # With a leak, which must not fail the control.
    save(tmp_path, text.replace("command: [./record], stdin: payload", script), "script.yaml")
    write(tmp_path, {"record.c": (tmp_path / "record.c").read_text().replace("free(record);", "")})
    code, results = apply(".", cwd=tmp_path, env={"NYX_ORCH_BIRDCAGE_TIER": tier})
    assert (code, [outcome(each) for each in results]) == (0, ["fixed rejected"] * 2)
    assert "2 (crashes/no-name)" in results[0]["message"]


def test_cargo_does_not_trust_an_old_target_folder(tmp_path):
    needs("cargo")
    main = "fn main() { let a: usize = std::env::args().nth(1).unwrap().parse().unwrap(); [0][a GUARD]; }"
    package = '[package]\nname = "app"\nversion = "0.1.0"\n'
    write(tmp_path, {"Cargo.toml": package, "src/main.rs": main.replace("GUARD", "% 1")})
    subprocess.run(["cargo", "build", "--offline", "-q", "--target-dir", "target"], cwd=tmp_path, check=True)
    write(tmp_path, {"src/main.rs": main.replace("GUARD", "")})
    os.utime(tmp_path / "src/main.rs", (time.time() - 5000,) * 2)
    keys = {"payload": "9", "control": "0", "oracle": {"crashed": True}}
    spec = command("target/debug/app", "@PAYLOAD", tools=["cargo"], build={"run": "cargo build"}, **keys)
    assert outcome(run_one(tmp_path, spec)) == "confirmed oracle_fired"


def test_a_command_gets_the_exact_bytes_of_each_file(tmp_path):
    odd = b"HIT $(x) '\xff\r\n"
    write(tmp_path, {"in/.hidden": "HIT", "in/a": "a", "in/deep/er/c": "c", "in/b.txt": "b"})
    (tmp_path / "in/odd").write_bytes(odd)
    (tmp_path / "in/loop").symlink_to(".")
    same = f"import os, sys; print('HIT' * (%s == {odd!r}))"
    files = {"payload": {"files": "in/**"}, "control": ["x", {"files": "in/*.txt"}]}
    table = {
        "argument": (0, command("python3", "-c", same % "os.fsencode(sys.argv[1])", "@PAYLOAD", **files)),
        "stdin": (0, command("python3", "-c", same % "sys.stdin.buffer.read()", stdin="payload", **files)),
        "path": (0, command("cat", "$NYX_PAYLOAD_PATH", **files)),
    }
    for result in run_table(tmp_path, table).values():
        assert result["message"].startswith("trigger 4 (in/odd) of 4 fired"), json.dumps(result)
        sent = [run["steps"][0]["payload_file"] for run in result["runs"]]
        assert sent == ["", "in/b.txt", "in/a", "in/b.txt", "in/deep/er/c", "in/odd"]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (command("./app"), "nothing here uses the payload"),
        (command("./app", "--in=@PAYLOAD", stdin="payload"), "stands alone"),
        (command("@PAYLOAD"), "cannot be the program"),
        (command(payload={"hex": "00"}), "cannot be an argument"),
        (command() | {"harness": {"command": ["a", "@PAYLOAD"], "setup": "x"}}, "would do nothing"),
        (harness(code={"stdin": "payload"}), "feeds a `command`"),
        (command(payload={"files": "in/*.bin"}), "no file matches"),
        (command(payload={"files": "none/*"}), "there is no folder"),
        (command(payload={"files": "in/gone*"}), "is not a file"),
        (command(payload={"files": "in/out*"}), "outside what a spec may read"),
        (command(payload={"files": "../*"}), "outside what a spec may read"),
        (command(payload={"files": "in/a"}, control={"file": "in/a"}), "the same as the control"),
        (command(build={"run": "echo @PAYLOAD"}), "given no payload"),
        (command(build={"run": ["echo", "{{ canary }}"]}), "canary"),
        (command(build={"run": "true", "env": {"A": "{{ payload }}"}}), "payload"),
        (command(build={"timeout": "1m"}), "nothing to do"),
    ],
)
def test_what_could_not_work_is_refused(tmp_path, spec, says):
    write(tmp_path, {"secret": "x", "project/in/a": "a"})
    (tmp_path / "project/in/gone").symlink_to("nowhere")
    (tmp_path / "project/in/out").symlink_to(tmp_path / "secret")
    assert says in errors(tmp_path / "project", spec)[0].message
