"""What a spec may not grant itself."""

import pytest

from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs
from support.command import write
from support.specs import PLAIN, chain, errors, harness, load, save

TRUE = {"run": "true"}


@pytest.fixture
def project(tmp_path):
    write(tmp_path, {"outside/x.py": "print(@PAYLOAD)", "outside/used.yaml": PLAIN, "project-2/a": ""})
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to(tmp_path / "outside")
    return tmp_path / "project"


WAYS_TO_NAME_A_PATH = [
    lambda out: harness(workspace=out),
    lambda out: harness(sandbox={"allow_read": [out]}),
    lambda out: harness(payload={"file": f"{out}/x.py"}),
    lambda out: harness(files={"a": {"file": f"{out}/x.py"}}),
    lambda out: harness(None, code={"file": f"{out}/x.py"}),
    lambda out: harness(code={"runtime": f"{out}/x.py"}),
    lambda out: harness(vars={"w": "."}, workspace="{{ vars.w }}", baseline={"vars": {"w": out}}),
    lambda out: harness(matrix={"w": [".", out]}, workspace="{{ matrix.w }}"),
    lambda out: chain({"uses": f"{out}/used.yaml"}),
    lambda out: chain(TRUE, environment={"repos": {"a": out}}),
    lambda out: chain(TRUE, environment={"env_file": f"{out}/x.py"}),
    lambda out: chain(TRUE, environment={"services": {"a": {"command": "x", "workspace": out}}}),
]


@pytest.mark.parametrize("route", ["../outside", "link", "link/../outside"])
@pytest.mark.parametrize("spec", WAYS_TO_NAME_A_PATH)
def test_a_path_outside_needs_the_flag(project, spec, route):
    (problem,) = errors(project, spec(route))
    assert problem.hint.endswith(f"--allow-path {project.parent}/outside")
    assert load(project, spec(route), paths=(project.parent / "outside",)).cases


def test_a_sibling_with_a_longer_name_is_outside(project):
    assert "--allow-path" in errors(project, harness(workspace="../project-2"))[0].hint


def test_the_git_work_tree_is_inside(project):
    (project.parent / ".git").mkdir()
    assert load(project, harness(workspace="../outside")).cases


@pytest.mark.parametrize("home", [".", "me"])
def test_the_home_folder_and_all_above_it_are_never_implied(tmp_path, monkeypatch, home):
    monkeypatch.setenv("HOME", str(tmp_path / home))
    (tmp_path / ".git").mkdir()
    assert "--allow-path" in errors(tmp_path, harness())[0].hint
    assert load(tmp_path, harness(), "project/spec.yaml").cases
    assert errors(tmp_path, harness(workspace=".."), name="project/spec.yaml")


def test_a_venv_in_the_project_cannot_name_its_own_grants(project):
    write(project, {".venv/pyvenv.cfg": f"home = {project.parent}/outside/bin", ".venv/bin/python": ""})
    write(project.parent, {"outside/bin/python": "", "outside/lib/secret": ""})
    assert "--allow-path" in errors(project, harness(code={"runtime": ".venv/bin/python"}))[0].hint


def test_a_system_interpreter_needs_no_flag(project):
    assert load(project, harness("echo @PAYLOAD", "sh", code={"runtime": "/bin/sh"})).cases


def test_a_linked_spec_cannot_show_a_file_outside(project):
    (project / "spec.yaml").symlink_to(project.parent / "outside/used.yaml")
    for given in (project, project / "spec.yaml"):
        with pytest.raises(InvalidSpecs, match="leads out of the project"):
            load_specs([str(given)], Permissions(current_folder=project), Overrides())


def test_a_used_harness_gets_no_more_than_the_chain(project):
    save(project, harness(payload={"file": "../outside/x.py"}), "used.yaml")
    assert "--allow-path" in errors(project, chain({"uses": "used.yaml"}))[0].hint


@pytest.mark.parametrize(
    ("sandbox", "flag", "granted"),
    [
        ({"allow_loopback": [5432]}, "--allow-loopback 5432", {"loopback_ports": (5432,)}),
        ({"timeout": "2h"}, "--max-timeout", {"max_timeout": 7200}),
        ({"memory": "32GiB"}, "--max-memory", {"max_memory": 2**35}),
        ({"env": {"A": "{{ env.TOKEN }}"}}, "--env TOKEN", {"env": {"TOKEN": "x"}}),
    ],
)
def test_each_refusal_names_its_flag(project, sandbox, flag, granted):
    (problem,) = errors(project, harness(sandbox=sandbox))
    assert flag in problem.hint
    assert load(project, harness(sandbox=sandbox), **granted).cases


def test_writing_needs_the_flag_even_inside_the_project(project):
    spec = harness(sandbox={"allow_write": ["link"]})
    assert "--allow-write" in errors(project, spec, writable=(project,), paths=(project.parent,))[0].hint
    assert "--allow-write" in errors(project, harness(sandbox={"allow_write": ["."]}))[0].hint
    assert load(project, spec, writable=(project.parent / "outside",)).cases
