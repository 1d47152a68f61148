"""What an earlier tree holds, and that writing it harms nothing."""

import hashlib
import os
import shlex
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from nyx_orch.orchestrator.baselines.code import Pin
from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.history.snapshot import Snapshot, Today
from nyx_orch.orchestrator.baselines.trees import Tree
from nyx_orch.orchestrator.git import HistoryError
from support.history import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def archives():
    """Clear it to begin another run."""
    return []


@pytest.fixture
def written(archives):
    closing = ExitStack()

    def write(repo, revision, part=".", may_read=lambda path: True):
        archives[:] = [archive := archives[0] if archives else Archive(threading.Event())]
        repository = archive.repository(repo.path / part, may_read)
        pin = Pin((tree := Tree(".", repo.path / part),), repository, repository.commit(revision))
        pin.check_exists(tree)
        make = partial(Snapshot, repository, pin.commit, cancel=archive.cancel, today=Today())
        snapshot = closing.enter_context(archive.tree((repository, pin.commit), "top", make))
        snapshot.fill(part, may_read)
        write.left_out = snapshot.left_out
        return snapshot.folder

    with closing:
        yield write


def names(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


def run_hint(repo, error):
    repo.git(*shlex.split(error.hint.partition("with: git ")[2]))


def crafted(repo, *entries):
    """A tree object that git itself would refuse to make."""
    data = b"".join(f"{mode} {name}\0".encode() + bytes.fromhex(found) for mode, name, found in entries)
    return repo.git("hash-object", "-w", "--literally", "-t", "tree", "--stdin", given=data)


def blob(repo, text):
    return repo.git("hash-object", "-w", "--stdin", given=str(text).encode())


def test_files_are_as_committed(repo, written):
    odd, large = "odd \n'name\u00e9", os.urandom(3_000_000)
    (repo.path / "large").write_bytes(large)
    (repo.path / "link").symlink_to("run.sh")
    repo.write({"run.sh": "true", odd: "x", "left-out": "kept", "stamp": "$Format:%H$", "empty": ""})
    (repo.path / "run.sh").chmod(0o755)
    old = repo.commit({".gitattributes": "left-out export-ignore\nstamp export-subst\n"})
    repo.commit({"stamp": "new", "added": "new"})

    top = written(repo, old)
    assert names(top) == sorted(
        [".gitattributes", "empty", "large", "left-out", "link", odd, "run.sh", "stamp"]
    )
    assert (top / "stamp").read_text() == "$Format:%H$"
    assert (top / "large").read_bytes() == large
    assert os.readlink(top / "link") == "run.sh"
    assert [(top / name).stat().st_mode & 0o777 for name in ("run.sh", "stamp")] == [0o755, 0o644]


def test_only_what_is_needed_is_written_and_only_once(repo, written):
    repo.commit({"a*/file": "", "ab/file": "", "c/file": ""})
    top = written(repo, "HEAD", "a*")
    assert names(top) == ["a*", "a*/file"]
    before = (top / "a*/file").stat()
    assert written(repo, "main") == written(repo, "HEAD", "c") == top
    assert len(names(top)) == 6
    assert (top / "a*/file").stat() == before


def test_ignored_files_come_along_but_no_caches_or_uncommitted_work(repo, written):
    repo.commit({".gitignore": "node_modules\n.env\n__pycache__\ntarget\n.venv\n", "app/main.js": ""})
    repo.write(
        {"app/node_modules/dep/index.js": "dep", ".env": "A=1", "draft.js": "", "app/__pycache__/x": ""}
    )
    repo.write({"target/CACHEDIR.TAG": "", ".venv/pyvenv.cfg": ""})
    top = written(repo, "HEAD")
    assert [name for name in names(top) if (top / name).is_file()] == [
        ".env",
        ".gitignore",
        "app/main.js",
        "app/node_modules/dep/index.js",
    ]


def test_an_ignored_file_never_replaces_one_of_the_revision(repo, written):
    old = repo.commit({"built.js": "old"})
    repo.git("rm", "built.js")
    repo.commit({".gitignore": "built.js", "built.js": "new"})
    assert (written(repo, old) / "built.js").read_text() == "old"


@pytest.mark.parametrize(
    "shape", ["dots", "absolute", "link, then folder", "link, then file", "link, then module"]
)
def test_a_crafted_tree_writes_nothing_outside(repo, written, tmp_path, shape):
    (outside := tmp_path / "outside").mkdir()
    (repo.path / "x").mkdir()
    inner = crafted(repo, ("100644", "planted", blob(repo, "x")))
    entries = {
        "dots": [("40000", "..", inner)],
        "absolute": [("100644", f"{outside}/planted", blob(repo, "x"))],
        "link, then folder": [("120000", "x", blob(repo, outside)), ("40000", "x", inner)],
        "link, then file": [
            ("120000", "x", blob(repo, outside / "planted")),
            ("100644", "x", blob(repo, "x")),
        ],
        "link, then module": [("120000", "x", blob(repo, outside)), ("160000", "x/planted", inner)],
    }[shape]
    with pytest.raises(HistoryError, match=r"leaves its tree|File exists"):
        written(repo, repo.git("commit-tree", "-m", "Crafted", crafted(repo, *entries)))
    assert names(outside) == []


def test_an_ignored_file_is_not_written_through_an_earlier_link(repo, written, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (repo.path / "app").symlink_to(outside)
    old = repo.commit()
    (repo.path / "app").unlink()
    repo.commit({".gitignore": ".env", "app/main.py": "", "app/.env": ""})
    assert names(written(repo, old)) == ["app"]
    assert names(outside) == []
    with pytest.raises(HistoryError, match="the folder app did not exist"):
        written(repo, old, "app")


@pytest.mark.parametrize(
    "revision",
    ["--all", "--output=x", "^HEAD", "HEAD..HEAD", "HEAD:file", "HEAD\nHEAD", "a\0b", "@{9}", " ", "0" * 40],
)
def test_only_a_commit_is_a_revision(repo, written, revision):
    repo.commit({"file": ""})
    before = repo.state()
    with pytest.raises(HistoryError, match="there is no commit"):
        written(repo, revision)
    assert repo.state() == before


def test_a_replacement_does_not_stand_in(repo, written):
    old, new = repo.commit({"file": "old"}), repo.commit({"file": "new"})
    repo.git("replace", old, new)
    assert (written(repo, old) / "file").read_text() == "old"


def test_a_submodule_goes_back_with_its_parent(repo, written, tmp_path):
    (library := Repo(tmp_path / "library")).commit({"file": "old"})
    repo.git("submodule", "add", library.path, "vendor/library")
    old = repo.commit()
    Repo(repo.path / "vendor/library").commit({"file": "new"})
    repo.commit()
    assert (written(repo, old) / "vendor/library/file").read_text() == "old"

    # Its history lies in the parent's .git, which names it.
    inner = Repo(repo.path / "vendor/library")
    top = written(inner, "HEAD~", may_read=lambda path: path.is_relative_to(inner.path))
    assert (top / "file").read_text() == "old"


def test_a_submodule_that_is_not_there(repo, written, tmp_path):
    (library := Repo(tmp_path / "library")).commit({"file": "old"})
    repo.git("submodule", "add", library.path, "library")
    old = repo.commit()
    assert names(written(repo.clone(tmp_path / "clone"), old)) == [".gitmodules", "library"]
    repo.git("rm", "library")
    assert names(written(repo, old)) == [".gitmodules", "library"]
    assert written.left_out == ["the submodule library"]


def test_lfs_content_comes_from_the_local_store(repo, written, archives):
    digest = hashlib.sha256(b"content").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 7\n"
    repo.commit({"model.bin": pointer})
    assert (written(repo, "HEAD") / "model.bin").read_text() == pointer
    archives.clear()

    repo.write({"model.bin": "other content"})
    with pytest.raises(HistoryError, match=r"LFS content of model\.bin .* lfs fetch origin"):
        written(repo, "HEAD")
    archives.clear()

    (repo.path / "model.bin").unlink()
    assert (names(written(repo, "HEAD")), written.left_out) == ([], ["the Git LFS file model.bin"])
    archives.clear()

    repo.write({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": "content"})
    assert (written(repo, "HEAD") / "model.bin").read_text() == "content"


def test_a_partial_clone_fetches_nothing_and_says_how(repo, written, archives, tmp_path):
    old = repo.commit({"file": "old"})
    repo.commit({"file": "new"})
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone(tmp_path / "clone", "--filter=blob:none")
    before = clone.state()
    with pytest.raises(HistoryError, match="lacks the content of file") as caught:
        written(clone, old)
    assert clone.state() == before

    archives.clear()
    run_hint(clone, caught.value)
    assert (written(clone, old) / "file").read_text() == "old"


def test_a_linked_work_tree_reads_its_own_history(repo, written, tmp_path):
    repo.commit({"file": "old"})
    repo.git("worktree", "add", tmp_path / "linked")
    linked = Repo(tmp_path / "linked")
    assert names(written(linked, "main", may_read=lambda path: path.is_relative_to(linked.path))) == ["file"]


@pytest.mark.parametrize("way", ["gitdir", "link", "commondir", "alternates", "objects"])
def test_a_dot_git_that_leads_elsewhere_needs_that_place_too(repo, written, tmp_path, way):
    commit = (other := Repo(tmp_path / "other")).commit({"private": ""})
    own, theirs = repo.path / ".git", other.path / ".git"
    if way in ("gitdir", "link"):
        own.rename(tmp_path / "unused")
        own.symlink_to(theirs) if way == "link" else own.write_text(f"gitdir: {theirs}\n")
    elif way == "objects":
        (own / "objects").rename(tmp_path / "unused")
        (own / "objects").symlink_to(theirs / "objects")
    elif way == "commondir":
        (own / "commondir").write_text(f"{theirs}\n")
    else:
        (own / "objects/info/alternates").write_text(f"{theirs}/objects\n")
    with pytest.raises(HistoryError, match=f"--allow-path {theirs}"):
        written(repo, commit, may_read=lambda path: path.is_relative_to(repo.path))
    assert names(written(repo, commit)) == ["private"]
