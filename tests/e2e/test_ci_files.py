"""The GitHub Action, the pre-commit hooks, the examples of docs/ci.md, and the flags that gates use."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support.command import NYX_ORCH, ROOT, apply, nyx, write
from support.history import FIXED, VULNERABLE, Repo, git_environment, harness
from support.host import lacking

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WITH_NYX_ORCH = {"PATH": f"{os.path.dirname(NYX_ORCH)}:{os.environ['PATH']}"}


def example(name):
    """The block of docs/ci.md that starts with this file's name."""
    return re.search(rf"```yaml\n# {re.escape(name)}\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)[1]


def tool(name):
    return shutil.which(name, path=WITH_NYX_ORCH["PATH"]) or lacking(f"there is no {name}")


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"app.py": VULNERABLE, "security/spec.yaml": harness("workspace: ..")}, tag="v1")
    repo.commit({"app.py": FIXED, "other.yaml": "not: [a, spec]"})
    return repo


def run_action(repo, **inputs):
    """Its second step, as a runner would. The first would install what is being tested."""
    step, runner = ACTION["runs"]["steps"][1], repo.path.parent
    values = {f"inputs.{name}": inputs.get(name, each["default"]) for name, each in ACTION["inputs"].items()}
    values["steps.install.outputs.program"] = NYX_ORCH
    env = {name: values[expression.strip("${} ")] for name, expression in step["env"].items()}
    env |= {
        "RUNNER_TEMP": str(runner),
        "GITHUB_OUTPUT": f"{runner}/out",
        "GITHUB_STEP_SUMMARY": f"{runner}/summary",
    }
    argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(argv, cwd=repo.path, env=os.environ | env, capture_output=True, text=True)
    return done, dict(line.split("=", 1) for line in (runner / "out").read_text().splitlines())


def test_the_action_proves_a_fix(repo):
    repo.write(
        {"more specs/b.yaml": harness("workspace: ..", name="b"), "more specs/c.yaml": harness(name="c")}
    )
    done, outputs = run_action(
        repo, paths="security\nmore specs\n", against="v1", args="--name t*\n --name b"
    )
    assert (done.returncode, outputs["exit-code"]) == (0, "0"), done.stderr
    assert set(outputs) == set(ACTION["outputs"])
    results = json.loads(Path(outputs["reports"], "report.json").read_text())["results"]
    assert [(result["name"], result["verdict"]) for result in results] == [
        ("traversal", "fixed"),
        ("b", "fixed"),
    ]
    assert "traversal" in (repo.path.parent / "summary").read_text()


def test_the_action_fails_and_still_gives_its_reports(repo):
    repo.write({"app.py": VULNERABLE})
    done, outputs = run_action(repo)
    assert (done.returncode, outputs["exit-code"]) == (1, "1")
    assert len(json.loads(Path(outputs["sarif"]).read_text())["runs"][0]["results"]) == 1


@pytest.mark.parametrize(
    "inputs",
    [{"against": '"; touch rang; "$(touch rang)'}, {"paths": "--help"}, {"args": "--tag $(>rang);>rang"}],
)
def test_inputs_stay_text(repo, inputs):
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])
    done, outputs = run_action(repo, **inputs)
    assert (done.returncode, "sarif" in outputs) == (2, False)
    assert not (repo.path / "rang").exists()


def test_the_action_names_a_python_that_is_too_old(tmp_path):
    write(tmp_path, {"old": '#!/bin/sh\n[ "$1" = -V ] && echo Python 3.10.12\n'})
    (tmp_path / "old").chmod(0o755)
    argv = ["bash", "-euo", "pipefail", "-c", ACTION["runs"]["steps"][0]["run"]]
    env = os.environ | {"INPUT_PYTHON": "./old"}
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs Python 3.11 or later, but ./old is Python 3.10.12" in done.stdout


def test_actionlint_accepts_the_action_and_the_example(repo):
    workflow = example(".github/workflows/findings.yml").replace("OWNER/nyx-orch@v1", "./action")
    # It reads a local action's inputs and outputs, but checks scripts only within a workflow.
    scripts = [{"shell": "bash", "run": step["run"]} for step in ACTION["runs"]["steps"]]
    with_scripts = {"on": "push", "jobs": {"scripts": {"runs-on": "ubuntu-latest", "steps": scripts}}}
    repo.write({"action/action.yml": (ROOT / "action.yml").read_text(), ".github/workflows/a.yml": workflow})
    repo.write({".github/workflows/b.yml": yaml.safe_dump(with_scripts)})
    done = subprocess.run([tool("actionlint")], cwd=repo.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_gitlab_example_runs(repo):
    job = yaml.safe_load(example(".gitlab-ci.yml"))["findings"]
    subprocess.run(
        ["sh", "-ec", "\n".join(job["script"])], cwd=repo.path, env=os.environ | WITH_NYX_ORCH, check=True
    )
    for path in (job["artifacts"]["reports"]["junit"], *job["artifacts"]["paths"]):
        assert (repo.path / path).stat().st_size


def test_the_hooks_under_pre_commit(repo, tmp_path):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    [documented] = yaml.safe_load(example(".pre-commit-config.yaml"))["repos"]
    assert [hook["id"] for hook in documented["hooks"]] == [hook["id"] for hook in hooks]
    # As they are, but with the installed command, which saves building it.
    local = [hook | {"language": "system"} for hook in hooks]
    repo.commit({".pre-commit-config.yaml": yaml.safe_dump({"repos": [{"repo": "local", "hooks": local}]})})
    env = git_environment() | WITH_NYX_ORCH | {"PRE_COMMIT_HOME": str(tmp_path / "cache")}

    def run(*argv):
        return subprocess.run(argv, cwd=repo.path, env=env, capture_output=True, text=True)

    assert run(tool("pre-commit"), "validate-manifest", ROOT / ".pre-commit-hooks.yaml").returncode == 0
    assert run(tool("pre-commit"), "install").returncode == 0
    repo.write({"other.yaml": "still: no spec", "app.py": VULNERABLE})
    assert run("git", "commit", "-am", "Passes").returncode == 0
    assert "confirmed" in run(tool("pre-commit"), "run", "--hook-stage", "pre-push", "--all-files").stdout
    repo.write({"security/spec.yaml": harness("replai: 1")})
    done = run("git", "commit", "-am", "Fails")
    assert (done.returncode, "security/spec.yaml:10:1" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--tag web", "ab"),
        ("--tag api --tag cli", "bc"),
        ("--severity high", "ac"),
        ("--severity medium", "ac"),
        ("--severity critical --severity low", "abc"),
        ("--tag web --severity high", "a"),
        ("--name [bc]", "bc"),
    ],
)
def test_selection(tmp_path, flags, names):
    kinds = {"a": ("web", "high"), "b": ("web, api", "low"), "c": ("cli", "critical")}
    for name, (tags, severity) in kinds.items():
        spec = harness(f"tags: [{tags}]", f"finding: {{severity: {severity}}}", name=name)
        write(tmp_path, {f"{name}.yaml": spec, "app.py": FIXED})
    assert [result["name"] for result in apply(".", *shlex.split(flags), cwd=tmp_path)[1]] == list(names)


def test_a_selection_of_nothing_does_not_pass(repo):
    done = nyx("apply", "security", "--tag", "typo", cwd=repo.path)
    assert (done.returncode, "fits --tag typo" in done.stderr) == (2, True)


def test_fail_fast(tmp_path):
    write(tmp_path, {f"{name}.yaml": harness(name=name) for name in "abc"} | {"app.py": VULNERABLE})
    code, results = apply(".", "--fail-fast", "--jobs", "1", cwd=tmp_path)
    assert (code, [result["reason"] for result in results]) == (1, ["oracle_fired", *["unfinished"] * 2])


def test_an_accepted_bug_passes_until_its_day(tmp_path):
    for name, day in (("a", "2999-01-01"), ("b", "2001-01-01")):
        spec = harness("expect: confirmed", f"accepted_until: {day}", name=name)
        write(tmp_path, {f"{name}.yaml": spec, "app.py": VULNERABLE})
    code, results = apply(".", cwd=tmp_path)
    assert (code, [result["ok"] for result in results]) == (1, [True, False])
    assert "accepted only until 2001-01-01" in results[1]["message"]
