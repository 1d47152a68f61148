"""`nyx-orch init`, and shell completion."""

import json
import os
import re
import subprocess

import jsonschema
import pytest
import yaml

from support.command import NYX_ORCH, apply, nyx


@pytest.mark.parametrize("kind", ["harness", "chain"])
def test_it_passes_at_once_and_fails_as_its_comment_says(tmp_path, kind):
    done = nyx("init", "--kind", kind, cwd=tmp_path)
    assert done.stdout == f"Wrote {kind}.yaml. Run it with: nyx-orch apply {kind}.yaml\n"
    code, [result] = apply(".", cwd=tmp_path)
    assert (code, result["verdict"], result["kind"]) == (0, "not_confirmed", kind.title())
    assert result["proofs"] == ["witness"]

    text = (spec := tmp_path / f"{kind}.yaml").read_text()
    schema = re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
    jsonschema.validate(yaml.safe_load(text), json.loads((tmp_path / schema).read_text()))

    spec.write_text(re.sub(r"# Delete these two lines.*\n.*\n.*\n", "\n", text))
    code, [result] = apply(".", cwd=tmp_path)
    assert (code, result["verdict"]) == (1, "confirmed")


def test_the_name_and_workspace_follow_the_path(tmp_path):
    for path in ("specs/web/2024: {{ x }}.yml", "specs/web/true.yaml"):
        assert nyx("init", path, cwd=tmp_path).returncode == 0
    planned = json.loads(nyx("plan", "specs", "--format", "json", cwd=tmp_path).stdout)["specs"]
    assert [each["name"] for each in planned] == ["2024-x", "true"]
    assert {each["workspace"] for each in planned} == {str(tmp_path.resolve())}


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "harness.yaml").write_text("mine")
    (tmp_path / "nyx-orch.schema.json").write_text("mine")
    (tmp_path / "link.yaml").symlink_to("elsewhere")
    for path, said in (
        (".", "exists already"),
        ("link.yaml", "exists already"),
        ("harness.yaml/x", "cannot write"),
    ):
        done = nyx("init", path, cwd=tmp_path)
        assert (done.returncode, said in done.stderr) == (2, True)
    assert nyx("init", "other.yaml", cwd=tmp_path).returncode == 0
    assert [(tmp_path / name).read_text() for name in ("harness.yaml", "nyx-orch.schema.json")] == [
        "mine"
    ] * 2
    assert not (tmp_path / "elsewhere").exists()


def test_no_spec_is_written_where_it_could_not_run(tmp_path):
    home = {"HOME": str(tmp_path)}
    assert nyx("init", cwd=tmp_path, env=home).returncode == 2
    assert os.listdir(tmp_path) == []
    assert nyx("init", "project", cwd=tmp_path, env=home).returncode == 0
    assert nyx("validate", "project", cwd=tmp_path, env=home).returncode == 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bis", "bisect"),
        ("apply --aga", "--against"),
        ("init --kind c", "chain"),
        ("plan --backend bi", "birdcage"),
    ],
)
def test_bash_completes(tmp_path, typed, offered):
    script = f"""
        eval "$(_NYX_ORCH_COMPLETE=bash_source nyx-orch)"
        COMP_WORDS=(nyx-orch {typed}) COMP_CWORD={len(typed.split())}
        _nyx_orch_completion nyx-orch
        echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": f"{os.path.dirname(NYX_ORCH)}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env, text=True) == f"{offered}\n"


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(tmp_path, shell):
    done = nyx(cwd=tmp_path, env={"_NYX_ORCH_COMPLETE": f"{shell}_source"})
    assert f"_NYX_ORCH_COMPLETE={shell}_complete" in done.stdout
