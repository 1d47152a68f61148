"""`plan` lists what specs really use, and no more."""

import json
import subprocess

from support.command import NYX_ORCH, nyx
from support.history import Repo
from support.hobbled import without
from support.specs import harness, save


def needs(folder, *flags, **options):
    done = nyx("plan", ".", "--format", "json", *flags, cwd=folder, **options)
    assert done.returncode == 0, done.stderr
    return {(each["flag"], each["value"]): each["granted"] for each in json.loads(done.stdout)["permissions"]}


def test_a_variable_is_needed_by_a_template_and_not_by_prose(tmp_path):
    save(tmp_path, harness(description="Not env.OLD", sandbox={"env": {"A": "{{ env.NEW }}"}}))
    values = {"OLD": "a-made-up-value", "NEW": "another-made-up-value"}
    assert needs(tmp_path, "--env", "OLD", "--env", "NEW", env=values) == {("--env", "NEW"): True}


def test_a_private_file_is_needed_alone_and_not_with_its_folder(tmp_path):
    repo = Repo(tmp_path)
    repo.write({".gitignore": ".env", ".env": "A=1"})
    save(tmp_path, harness(payload={"file": ".env"}))
    need = ("--allow-path", str(repo.path / ".env"))
    assert needs(tmp_path) == {need: False}
    assert needs(tmp_path, *need) == {need: True}


def test_a_host_with_no_sandbox_needs_the_operators_word(tmp_path, monkeypatch):
    monkeypatch.delenv("NYX_ORCH_MIN_ISOLATION", raising=False)
    save(tmp_path, harness())
    argv = [*without("landlock,namespaces"), NYX_ORCH, "plan", "."]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("add: --min-isolation none\n"), done.stderr
