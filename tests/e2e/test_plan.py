"""`nyx-orch plan`."""

import json
import shlex

import pytest

from support.command import apply, nyx, write
from support.history import FIXED, VULNERABLE, Repo, harness
from support.images import engine


@pytest.fixture
def here(tmp_path):
    write(tmp_path, {"project/app.py": FIXED, "outside/app.py": FIXED})
    return tmp_path.resolve() / "project"


def plan(*args, cwd, **options):
    done = nyx("plan", *args, "--format", "json", cwd=cwd, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def needs(document):
    return {(each["flag"], each["value"]): each["granted"] for each in document["permissions"]}


def test_what_would_run_and_where(here):
    repo = Repo(here)
    old = repo.commit({"app.py": VULNERABLE}, tag="v1")
    repo.write({"a.yaml": harness("matrix: {n: [1, 2]}", "replay: 2", "baseline: {git: v1}", "tags: [web]")})
    repo.write({"new/b.yaml": harness("baseline: {git: v1}", name="b")})
    document = plan(".", cwd=here)
    assert (document["ready"], document["permissions"]) == (True, [])
    first, _, last = document["specs"]
    assert (first["label"], first["controls"], first["triggers"], first["replay"]) == (
        "traversal[n=1]",
        1,
        1,
        2,
    )
    assert first["baseline"]["revisions"] == [{"repo": ".", "commit": old, "problem": None}]
    assert "the folder new did not exist" in last["baseline"]["revisions"][0]["problem"]
    assert first["backend"] == apply("a.yaml", "--name", "traversal[n=1]", cwd=here)[1][0]["backend"]

    text = nyx("plan", ".", "--tag", "web", cwd=here).stdout
    assert text.count(f"baseline  {old[:12]}") == 2
    assert "b.yaml" not in text


def test_nothing_of_a_spec_is_started(here):
    alarm = f"#!/bin/sh\ntouch {here}/rang\n"
    spec = """
        apiVersion: nyx-orch/v1
        kind: Chain
        name: quiet
        environment: {services: {web: {command: [./alarm]}}}
        steps:
          - {id: first, run: [./alarm]}
          - {id: second, harness: {lang: python, runtime: ./alarm, invoke: pass, requirements: [six==1.16.0]}}
        oracle: {output_contains: x}
    """
    write(here, {"spec.yaml": spec, "alarm": alarm})
    (here / "alarm").chmod(0o755)
    document = plan(".", "--backend", "process", "--allow-install", cwd=here)
    assert needs(document) == {("--allow-install", None): True}
    assert (document["specs"][0]["services"], document["specs"][0]["steps"]) == (["web"], ["first", "second"])
    assert sorted(path.name for path in here.iterdir()) == ["alarm", "app.py", "spec.yaml"]


def test_every_permission_is_listed_and_together_they_suffice(here):
    (out := here.parent / "an out").mkdir()
    sandbox = f'{{timeout: 2h, memory: 20GiB, allow_write: ["{out}"], env: {{KEY: "{{{{ env.API_KEY }}}}"}}}}'
    chain = """
        {apiVersion: nyx-orch/v1, kind: Chain, name: b, steps: [{id: a, run: "true"}], oracle: {exit_code: 1},
         sandbox: {allow_loopback: [5432], timeout: 3h, backend: process}}
    """
    write(here, {"a.yaml": harness("workspace: ../outside", f"sandbox: {sandbox}"), "b.yaml": chain})
    document = plan(".", cwd=here)
    assert (document["ready"], len(document["specs"])) == (False, 2)
    assert {flag for flag, _ in needs(document)} == {
        *(
            "--allow-path",
            "--allow-write",
            "--allow-loopback",
            "--env",
            "--max-timeout",
            "--max-memory",
            "--backend",
        )
    }
    assert not any(needs(document).values())

    flags = shlex.split(nyx("plan", ".", cwd=here).stdout.partition("add: ")[2])
    secret = {"API_KEY": "a-secret-value"}
    assert (
        nyx(
            "validate", ".", *(f for f in flags if f not in ("--backend", "process")), cwd=here, env=secret
        ).returncode
        == 0
    )
    document = plan(".", *flags, cwd=here, env=secret)
    assert document["ready"]
    assert needs(document)["--allow-write", str(out)] is needs(document)["--env", "API_KEY"] is True


def test_what_is_not_granted_is_not_read(here):
    outside = here.parent / "outside"
    write(outside, {"used.yaml": "private: [text", "compose.yaml": "private: [text"})
    chain = "{apiVersion: nyx-orch/v1, kind: Chain, name: %s, oracle: {exit_code: 1}, %s}"
    write(here, {"a.yaml": chain % ("a", "steps: [{id: a, uses: ../outside/used.yaml}]")})
    write(here, {"b.yaml": chain % ("b", "environment: {repos: {r: ../outside}}, steps: [{id: a, run: ls}]")})
    write(here, {"c.yaml": harness("workspace: ../outside", "baseline: {git: unknown}")})
    Repo(outside)
    document = plan(".", cwd=here)
    assert (document["unread"], [each["name"] for each in document["specs"]]) == (
        ["a.yaml"],
        ["b", "traversal"],
    )
    assert needs(document) == {("--allow-path", str(outside)): False}
    assert nyx("plan", "a.yaml", "--allow-path", outside, cwd=here).returncode == 2


def test_the_history_of_a_commit_to_undo_needs_its_folder(here):
    outside = here.parent / "outside"
    fix = Repo(outside).commit({"app.py": FIXED})
    write(here, {"a.yaml": harness("workspace: ../outside", f"baseline: {{undo: {{commit: '{fix}'}}}}")})
    assert needs(plan(".", cwd=here)) == {("--allow-path", str(outside)): False}


def test_a_variable_that_names_a_path(here):
    write(here, {"a.yaml": harness('workspace: "{{ env.CODE }}"')})
    document = plan(".", cwd=here)
    assert (document["unread"], needs(document)) == (["a.yaml"], {("--env", "CODE"): False})


def test_what_a_compose_project_needs(here):
    engine()
    chain = """
        {apiVersion: nyx-orch/v1, kind: Chain, name: a, environment: {repos: {shop: .}},
         steps: [{id: a, http: {service: shop-web, path: /}}], oracle: {http_status: 500}}
    """
    compose = "services: {web: {build: ., privileged: true, expose: [80]}}"
    write(here, {"chain.yaml": chain, "compose.yaml": compose, "Dockerfile": "FROM scratch"})
    document = plan("chain.yaml", "--allow-install", "--backend", "birdcage", cwd=here)
    assert needs(document) == {("--allow-host-access", None): False, ("--allow-install", None): True}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.yaml": harness("workspace: ../outside", "replai: 1")}, "did you mean `replay`?"),
        ({"a.yaml": harness(), "b.yaml": harness()}, "is called `traversal` too"),
        ({"a.yaml": harness("baseline: {git: v1}")}, "not in a git repository"),
        (
            {"a.yaml": harness("vars: {pass --max-memory x: 1}", 'tags: ["{{ vars.n }}{{ matrix.n }}"]')},
            "a.yaml:11",
        ),
        ({}, "no spec was found"),
    ],
    ids=["typo", "clash", "no repository", "text like a flag", "none"],
)
def test_what_no_flag_would_mend_is_an_error(here, files, said):
    write(here, files)
    done = nyx("plan", ".", cwd=here)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert "--allow-path" not in done.stderr


def test_keys_that_change_how_a_spec_runs_are_shown(here):
    head = "{apiVersion: nyx-orch/v1, name: %s, expect: not_confirmed, %s}"
    specs = {
        "a": "kind: Harness, harness: {lang: python, preload: import json, invoke: print(@PAYLOAD)},"
        " payload: {files: crashes/*}, control: ok, oracle: {exit_code: 1}",
        "b": "kind: Harness, harness: {pytest: test_app.py::test_it, args: [-x]}",
        "c": "kind: Harness, harness: {tests: [sh, run.sh], junit: out.xml, only: deep}",
        "d": "kind: Chain, steps: [{id: look, run: ls}], oracle: {exit_code: 1}, environment: {share: true,"
        " reset: [{id: wipe, run: ls}], services: {seed: {command: ls, job: true, prepare: ls}}}",
    }
    write(here, {f"{name}.yaml": head % (name, keys) for name, keys in specs.items()})
    write(here, {"test_app.py": "", **{f"crashes/{n}": n for n in "12345"}})
    lines = {" ".join(line.split()) for line in nyx("plan", ".", cwd=here).stdout.splitlines()}
    assert lines >= {
        "preload once, where the backend can fork",
        "files crashes/1, crashes/2, crashes/3 and 2 more",
        "tests pytest -x",
        "tests test_app.py::test_it",
        "tests sh run.sh",
        "tests deep",
        "services seed (job, prepare)",
        "share with the specs that have the same environment",
        "reset wipe",
    }
