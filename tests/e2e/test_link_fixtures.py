"""A fixture `{link: TARGET}`: the code under test may follow it, and nothing of ours does."""

import json

import pytest

from support.backends import EVERY, opened, run, sh
from support.command import write
from support.specs import chain, errors, harness, outcome, run_table

SECRET = "only the host has this"


@pytest.mark.parametrize("name", EVERY)
def test_every_backend_lays_links_and_reads_through_none(tmp_path, name):
    write(tmp_path, {"host/secret": SECRET, "tree/old/x": "", "tree/real": "seen"})
    (tmp_path / "tree/way").symlink_to(tmp_path / "host")
    links = {"old": "real", "new/\u00e9": "../real", "way/secret": "lost", "out": str(tmp_path / "host")}
    script = "cat old new/*; readlink way/secret"
    with opened(name) as backend:
        done = run(backend, sh(script, tmp_path / "tree", links=links, capture_files=("out/secret",)))
    assert done.stdout.data == b"seenseenlost\n"
    assert done.captured["out/secret"].content.unreadable
    assert (tmp_path / "host/secret").read_text() == SECRET
    assert (tmp_path / "tree/old").is_dir()


def test_a_link_shows_a_bug_and_never_hides_one(tmp_path):
    write(tmp_path, {"host/secret": SECRET})
    (project := tmp_path / "project").mkdir()
    files = {"pub/bad": {"link": "../private"}, "pub/good": "fine", "private": "HIT"}
    overwrite = "open('pub/' + @PAYLOAD, 'w').write('x')"
    server = {"web": {"command": ["python3", "-m", "http.server", "--bind", "127.0.0.1", "$PORT"]}}
    fetch = {"http": {"service": "web", "path": "/pub/{{ payload }}"}, "payload": "bad", "control": "good"}
    served = {"files": files, "environment": {"services": server}}
    outside = {"bad": {"link": str(tmp_path / "host/secret")}, "good": ""}
    table = {
        "read": ("confirmed oracle_fired", harness("print(open('pub/' + @PAYLOAD).read())", files=files)),
        "served": ("confirmed oracle_fired", chain(fetch, **served)),
        "rendered": (
            "confirmed oracle_fired",
            harness("cat link", "sh", files={"link": {"link": "{{ payload }}"}, "bad": "HIT", "good": ""}),
        ),
        "written": (
            "confirmed oracle_fired",
            harness(overwrite, files=files, oracle={"sink_probe": "private"}),
        ),
        "probed": (
            "errored sandbox_failed",
            harness(overwrite, files=files, oracle={"sink_probe": "./pub/bad"}),
        ),
        "probed-in-a-service": (
            "errored sandbox_failed",
            chain(fetch, **served, oracle={"sink_probe": {"service": "web", "path": "pub/bad"}}),
        ),
        "captured": ("errored sandbox_failed", harness(files=outside, sandbox={"capture": ["bad"]})),
        "outside": ("inconclusive sandbox_denied", harness("print(open(@PAYLOAD).read())", files=outside)),
    }
    results = run_table(project, table)
    assert {name: outcome(each) for name, each in results.items()} == {n: w for n, (w, _) in table.items()}
    assert "name the file it leads to" in results["probed-in-a-service"]["message"]
    assert SECRET not in json.dumps(results)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (harness(files={"a": {"link": "/tmp"}, "a/b": "x"}), "`a` is a link too"),
        (harness(files={"../a": {"link": "b"}}), "not inside the view"),
        (harness(files={"a": {"link": "b\0"}}), "NUL"),
        (harness(files={"a": {"link": "b", "literal": "c"}}), "unknown key `literal`"),
        (harness(payload={"link": "b"}), "unknown key `link`"),
        (chain({"run": "true"}, files={"a": {"link": "b"}}, environment={"repos": {"r": "."}}), "containers"),
    ],
)
def test_one_that_cannot_be_laid_is_refused(tmp_path, spec, message):
    (problem,) = errors(tmp_path, spec)
    assert message in problem.message
