"""The safe defaults hold by the less obvious routes too: history, `exec`, and a pull request's own rules."""

import stat

import pytest

from support import history
from support.command import nyx
from support.history import Repo
from support.specs import harness, save

SECRET = "TOKEN=made-up-4417"
CAT = ("exec", "--", "sh", "-c", "cat .env deep/.env")


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "project")
    repo.commit({".gitignore": "/.env\n", "deep/.gitignore": "/.env\n", "app.py": history.VULNERABLE})
    repo.commit({"app.py": history.FIXED})
    repo.write({".env": SECRET, "deep/.env": SECRET})
    return repo


@pytest.mark.parametrize("rules", ["", "!.env\n"])
def test_a_pull_request_cannot_stop_an_env_file_from_being_ignored(repo, rules):
    repo.write({".gitignore": rules, "deep/.gitignore": rules})
    assert SECRET not in nyx(*CAT, cwd=repo.path).stdout
    for message in ("Tidy", "Go on"):
        repo.git("commit", "--all", "--allow-empty", "-m", message)
    assert SECRET not in nyx(*CAT, cwd=repo.path).stdout
    assert nyx(CAT[0], "--allow-path=.", *CAT[1:], cwd=repo.path).stdout == SECRET * 2


def test_a_shallow_clone_cannot_tell_what_was_ignored(repo, tmp_path):
    repo.git("rm", ".gitignore")
    repo.git("commit", "-m", "Tidy")
    clone = repo.clone(tmp_path / "clone", "--depth=1")
    clone.write({".env": SECRET})
    assert SECRET not in nyx(*CAT, cwd=clone.path).stdout


@pytest.mark.parametrize("revision", ["stash^3", "stash@{0}^3^{commit}"])
def test_the_ignored_files_of_a_stash_are_no_baseline(repo, revision):
    repo.git("stash", "--all")
    code = {"lang": "sh", "invoke": "echo @PAYLOAD; cat .env; true"}
    save(repo.path, harness(None, code=code, baseline={"git": revision}))
    done = nyx("exec", "--spec", "spec.yaml", "--baseline", *CAT[1:], cwd=repo.path)
    assert SECRET not in done.stdout
    assert (done.returncode, "untracked and ignored files" in done.stderr) == (2, True)


def test_an_undo_shows_no_withheld_file(repo):
    """The fix took the file out of git, so undoing it would put today's content in the diff."""
    repo.write({".env": "TOKEN=old", "app.py": history.VULNERABLE})
    repo.git("add", "--force", ".env")
    repo.commit()
    repo.git("rm", "--cached", ".env")
    fix = repo.commit({".env": SECRET, "app.py": history.FIXED})
    repo.write({"spec.yaml": history.harness(f"baseline: {{undo: {{commit: '{fix}'}}}}")})
    for command in (("apply", "--format=json"), ("pin",)):
        done = nyx(*command, "--debug", "spec.yaml", cwd=repo.path)
        assert (done.returncode, "not a report" in done.stdout) == (0, True)
        assert "TOKEN" not in done.stdout + done.stderr
    for undo in ("{file: .env, replace: TOKEN, with: x}", "{patch: rename.patch}", "{patch: .env}"):
        rename = "diff --git a/.env b/shown\nrename from .env\nrename to shown\n"
        repo.write({"spec.yaml": history.harness(f"baseline: {{undo: {undo}}}"), "rename.patch": rename})
        done = nyx("apply", "spec.yaml", cwd=repo.path)
        assert (done.returncode, f"--allow-path {repo.path}/.env" in done.stderr) == (2, True)


@pytest.mark.parametrize("runner", ["GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION"])
def test_exec_passes_no_command_to_a_ci_runner(tmp_path, runner):
    script = r"printf :; sleep 0.3; printf ':error::a\nb\r::error::c\n##vso[d]\n'; printf '::error::e' >&2"
    done = nyx("exec", "--", "sh", "-c", script, cwd=tmp_path, env={runner: "true"})
    assert done.stdout.splitlines() == [r"\::error::a", "b", r"\::error::c", r"##vso\[d]"]
    assert done.stderr == r"\::error::e"


def test_a_backend_flag_that_cannot_be_met_is_blamed_once(tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.yaml").write_text(history.harness(name=name))
    done = nyx("apply", ".", "--backend", "docker", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stderr.count("--backend docker: error: docker cannot run here")) == (2, 1)
    assert ".yaml" not in done.stderr


def test_a_records_folder_that_others_could_read_is_closed(tmp_path):
    (folder := tmp_path / ".nyx-orch").mkdir()
    folder.chmod(0o755)
    nyx("apply", save(tmp_path, harness()).name, cwd=tmp_path)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_prove_writes_through_no_link_in_the_checkout(repo, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (repo.path / "security").symlink_to(outside)
    done = nyx("prove", "HEAD", "--write", "security/new", cwd=repo.path)
    assert (done.returncode, "security is a symbolic link" in done.stderr) == (2, True)
    assert not list(outside.iterdir())
