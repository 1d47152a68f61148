"""Git's own files and ignored `.env*` files are outside the implied grant."""

import pytest

from nyx_orch.orchestrator.permissions import Permissions
from support.command import nyx
from support.history import Repo
from support.specs import PLAIN, chain, errors, harness, load, save

TRUE = {"run": "true"}
WAYS_TO_NAME_A_FILE = [
    lambda file: harness(payload={"file": file}),
    lambda file: harness(files={"a": {"file": file}}),
    lambda file: harness(sandbox={"allow_read": [file]}),
    lambda file: harness(None, code={"file": file}),
    lambda file: harness(code={"runtime": f"./{file}"}),
    lambda file: chain({"uses": file}),
    lambda file: chain(TRUE, environment={"env_file": file}),
]


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "project")
    repo.commit({".env.example": "A=", "deep/keep": ""})
    repo.commit({".gitignore": ".env*\n!.env.shared"})
    repo.write(dict.fromkeys([".git/token", ".env", "deep/.env.local", ".env.shared"], PLAIN))
    return repo


def withheld(folder, **granted):
    found = Permissions(current_folder=folder, **granted).withheld(folder, folder)
    return [str(path.relative_to(folder)) for path in found]


@pytest.mark.parametrize("file", [".git/token", ".env", "deep/.env.local"])
@pytest.mark.parametrize("by_link", [False, True])
def test_a_private_file_needs_the_flag_by_every_key(repo, file, by_link):
    (repo.path / "link").symlink_to(file)
    for spec in WAYS_TO_NAME_A_FILE:
        named = spec("link" if by_link else file)
        (problem,) = errors(repo.path, named)
        assert problem.hint.endswith(f"--allow-path {repo.path / file}")
        for granted in (repo.path, repo.path / file):
            assert load(repo.path, named, paths=(granted,)).cases


def test_the_refusal_is_exit_2_and_names_the_flag(repo):
    done = nyx("apply", save(repo.path, harness(workspace=".git")).name, cwd=repo.path)
    assert done.returncode == 2
    assert f"--allow-path {repo.path}/.git" in done.stderr


def test_a_project_beneath_a_system_folder_cannot_name_one_as_its_runtime(repo, monkeypatch):
    monkeypatch.setattr("nyx_orch.backends.host.runtimes.is_operator_granted", lambda path: True)
    assert "--allow-path" in errors(repo.path, harness(code={"runtime": "./.env"}))[0].hint


def test_leave_to_write_does_not_grant_them(repo):
    assert errors(repo.path, harness(payload={"file": ".env"}), writable=(repo.path,))
    assert ".env" in withheld(repo.path, writable=(repo.path,))


def test_what_is_withheld_beneath_a_folder(repo):
    Repo(repo.path / "vendor/library").write({".git/info/exclude": ".envrc", ".envrc": "", ".env.x": ""})
    repo.write({"tools/.env/pyvenv.cfg": ""})
    inner = ["vendor/library/.envrc", "vendor/library/.git"]
    assert withheld(repo.path) == [".env", ".git", "deep/.env.local", *inner]
    assert withheld(repo.path, paths=(repo.path / ".env", repo.path / "vendor")) == [
        ".git",
        "deep/.env.local",
    ]
    assert withheld(repo.path, paths=(repo.path,)) == []


def test_env_files_that_are_shared_or_outside_git_are_ordinary(repo, tmp_path):
    for file in (".env.example", ".env.shared"):
        assert load(repo.path, harness(payload={"file": file})).cases
    plain = save(tmp_path / "plain", "A=1", ".env").parent
    assert load(plain, harness(payload={"file": ".env"})).cases
    assert withheld(plain) == []


def test_an_ignored_link_is_private_whatever_it_leads_to(repo):
    (repo.path / ".env.now").symlink_to("deep/keep")
    spec = harness(files={"a": {"file": ".env.now"}})
    assert errors(repo.path, spec)[0].hint.endswith(".env.now")
    assert ".env.now" in withheld(repo.path)
    assert load(repo.path, spec, paths=(repo.path / "deep/keep",)).cases


def test_if_git_cannot_say_every_env_file_is_withheld(repo):
    repo.write({".git/index": "damaged"})
    assert {".env.example", ".env.shared"} < set(withheld(repo.path))
    assert errors(repo.path, harness(payload={"file": ".env.example"}))


def test_a_store_under_another_name_is_private(repo):
    repo.git("clone", "--bare", ".", "store")
    repo.git("--git-dir=store", "worktree", "add", "store/tree")
    assert "store" in withheld(repo.path)
    for file in ("store/config", "store/worktrees/tree/HEAD", "store/tree/.git"):
        assert "git's own" in errors(repo.path, harness(payload={"file": file}))[0].message
    assert load(repo.path / "store/tree", harness(payload={"file": ".gitignore"})).cases


def test_a_committed_store_is_test_data(repo):
    repo.commit({"data/HEAD": "ref: refs/heads/main", "data/objects/a": "", "data/refs/a": ""})
    assert "data" not in withheld(repo.path)
    assert load(repo.path, harness(workspace="data")).cases
