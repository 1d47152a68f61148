import tarfile
import threading

import pytest

from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.orchestrator.cluster.client.bundle import Packer
from nyx_orch.orchestrator.execute.passes.trial import Trial
from support.command import write
from support.history import Repo
from support.images import engine
from support.specs import chain, harness, load


@pytest.fixture
def bundle(tmp_path, terms):
    cancel = threading.Event()
    packer = Packer(terms(), cancel)
    return lambda spec: packer.bundle(load(tmp_path, spec, "specs/spec.yaml").cases[0], Trial())


def contents(trees):
    found = []
    for tree in trees:
        with tarfile.open(tree.archive) as tar:
            found.append(tar.getnames())
    return sorted(found)


def test_only_what_a_spec_names_is_sent(tmp_path, bundle):
    write(
        tmp_path,
        {"app/code.py": "", "app/inner": "", "data/payload": "x", "data/private": "", "read/file": ""},
    )
    spec = harness(
        workspace="../app",
        payload={"file": "../data/payload"},
        control={"file": "../app/inner"},
        sandbox={"allow_read": ["../read"]},
    )
    sent, trees = bundle(spec)
    assert contents(trees) == [["code.py", "inner"], ["payload"]]
    assert sent.places[tmp_path / "specs", "../read", "grant"] == tmp_path / "read"


def test_a_folder_that_has_become_a_link_is_not_sent(tmp_path, terms):
    write(tmp_path, {"project/app/code.py": "", "outside/private": ""})
    [case] = load(tmp_path / "project", harness(workspace="app")).cases
    (tmp_path / "project/app").rename(tmp_path / "project/old")
    (tmp_path / "project/app").symlink_to(tmp_path / "outside")
    with pytest.raises(WorkspaceError, match="has become a link"):
        Packer(terms(), threading.Event()).bundle(case, Trial())


def test_a_tree_is_packed_once_in_a_run(tmp_path, bundle):
    write(tmp_path, {"app/code.py": ""})
    _, first = bundle(harness(workspace="../app"))
    write(tmp_path, {"app/later.py": ""})
    assert bundle(harness(workspace="../app", name="two"))[1] == first


def test_two_trees_that_are_alike_stay_two(tmp_path, bundle):
    write(tmp_path, {"a/app.py": "", "b/app.py": ""})
    services = {name: {"command": "true", "workspace": f"../{name}"} for name in "ab"}
    sent, _ = bundle(chain({"run": "true"}, environment={"services": services}))
    assert len(set(sent.places.values())) == 2


@pytest.mark.parametrize(("granted", "sent"), [("specs", []), ("app/.env", [".env"])])
def test_an_ignored_env_file_is_sent_only_with_the_grant(tmp_path, terms, granted, sent):
    repo = Repo(tmp_path)
    repo.commit({"app/.env.example": ""})
    repo.write({".gitignore": ".env*", "app/.env": "A=1", "app/.env.local": "B=2"})
    repo.git("clone", "--bare", ".", "app/store")
    given, cancel = terms(paths=(tmp_path / granted,)), threading.Event()
    [case] = load(tmp_path, harness(workspace="../app"), "specs/spec.yaml").cases
    _, trees = Packer(given, cancel).bundle(case, Trial())
    assert contents(trees) == [[*sent, ".env.example"]]


def test_a_repo_with_an_ignored_env_file_still_travels_with_what_it_mounts(tmp_path, bundle):
    engine()
    compose = "services: {web: {image: unused, volumes: ['../data:/data:ro']}}"
    Repo(tmp_path).write({".gitignore": ".env", "app/.env": "A=1", "app/compose.yaml": compose, "data/x": ""})
    _, trees = bundle(chain({"run": "true"}, environment={"repos": {"app": "../app"}}, workspace="../app"))
    assert contents(trees) == [["app", "app/compose.yaml", "data", "data/x"]]
