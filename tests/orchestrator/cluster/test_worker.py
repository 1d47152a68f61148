"""The runner process, driven as Dask would drive it."""

import asyncio
import threading
import uuid
import venv

import pytest

from nyx_orch.orchestrator.cluster.client.bundle import Packer
from nyx_orch.orchestrator.cluster.messages import Chunk, Renewal
from nyx_orch.orchestrator.cluster.worker import tasks
from nyx_orch.orchestrator.execute.passes.trial import Trial
from support.command import write
from support.processes import carrying, eventually
from support.specs import harness, load


@pytest.fixture
def begin(tmp_path, terms, monkeypatch):
    (tmp_path / "tmp").mkdir()
    token = uuid.uuid4().hex

    def begin(lease):
        with monkeypatch.context() as patch:
            patch.setenv("TMPDIR", str(tmp_path / "tmp"))
            assert asyncio.run(tasks.begin(token, terms(), lease)).refusal is None
        return lambda request: asyncio.run(tasks.ask(token, request))

    yield begin
    asyncio.run(tasks.end(token))


def sent(case, terms, ask):
    bundle, trees = Packer(terms, threading.Event()).bundle(case, Trial())
    for tree in trees:
        for data in (tree.archive.read_bytes(), b""):
            ask(Chunk(tree.name, tree.digest, data))
    return ask(bundle)


def test_when_the_client_goes_silent_its_work_stops_and_nothing_is_left(tmp_path, terms, begin):
    marker, cancel = uuid.uuid4().hex, threading.Event()
    spec = harness(f"sh -c 'sleep 200; :' {marker} @PAYLOAD", "sh", sandbox={"timeout": "5m"})
    packer = Packer(terms(), cancel)
    bundle, (tree,) = packer.bundle(load(tmp_path, spec, "specs/spec.yaml").cases[0], Trial())
    ask = begin(lease=3)
    for data in (tree.archive.read_bytes(), b""):
        assert ask(Chunk(tree.name, tree.digest, data)).refusal is None

    answers = []
    (running := threading.Thread(target=lambda: answers.append(ask(bundle)))).start()
    assert eventually(lambda: ask(Renewal()) and carrying(marker))
    running.join()
    assert answers == [None]
    assert eventually(lambda: not carrying(marker) and not any((tmp_path / "tmp").iterdir()))
    assert ask(Renewal()) is None


def test_a_tree_that_does_not_match_its_hash_is_refused(tmp_path, terms, begin):
    cancel = threading.Event()
    packer = Packer(terms(), cancel)
    _, (tree,) = packer.bundle(load(tmp_path, harness(), "specs/spec.yaml").cases[0], Trial())
    ask = begin(lease=60)
    ask(Chunk(tree.name, "0" * 64, tree.archive.read_bytes()))
    assert "does not match its hash" in ask(Chunk(tree.name, "0" * 64, b"")).refusal


@pytest.mark.parametrize("is_lost", [False, True])
def test_every_file_that_a_pattern_matched_is_run_or_none_is(tmp_path, terms, begin, is_lost):
    write(tmp_path, {"crashes/a": "a", "crashes/b": "b", "elsewhere/c": "c", "elsewhere/unnamed": ""})
    (tmp_path / "crashes/c").symlink_to("../elsewhere/c")
    spec = harness("echo @PAYLOAD", "sh", payload={"files": "../crashes/*"})
    [case] = load(tmp_path, spec, "specs/spec.yaml").cases
    if is_lost:
        (tmp_path / "crashes/b").unlink()
    reply = sent(case, terms(), begin(lease=60))
    assert not list((tmp_path / "tmp").rglob("unnamed"))
    if is_lost:
        assert "../crashes/b" in reply.refusal
    else:
        assert (reply.refusal, [run.role for run in reply.runs].count("trigger")) == (None, 3)


def test_named_tests_run_in_the_copy_of_the_projects_own_environment(tmp_path, terms, begin, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    venv.create(tmp_path / "app/.venv", symlinks=True)
    [packages] = tmp_path.glob("app/.venv/lib/*/site-packages")
    write(packages, {"pytest/__init__.py": "raise SystemExit('the pytest of the project')"})
    write(tmp_path, {"app/test_app.py": ""})
    spec = harness(
        harness={"pytest": "test_app.py"}, workspace="../app", payload=None, control=None, oracle=None
    )
    reply = sent(load(tmp_path, spec, "specs/spec.yaml").cases[0], terms(), begin(lease=60))
    assert reply.refusal is None
    assert "the pytest of the project" in repr(reply.runs)
