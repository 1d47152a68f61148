"""`show`, `diff` and `report`, on records made by the reporter."""

import json
from pathlib import Path

import pytest
from click import ClickException

from nyx_orch.orchestrator.cli.main import main
from nyx_orch.orchestrator.report.outputs import Destination, Outputs
from nyx_orch.orchestrator.report.records.merge import suite_digest
from support import results


@pytest.fixture
def nyx(tmp_path, monkeypatch, capfd):
    """The exit code, and stdout or the refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capfd.readouterr()
        try:
            main(args, standalone_mode=False)
        except ClickException as refusal:
            return refusal.exit_code, refusal.message
        except SystemExit as end:
            out, err = capfd.readouterr()
            return end.code, err.removeprefix("Error: ").rstrip() if end.code == 2 else out
        return 0, capfd.readouterr().out

    return run


def save(path, every, **options):
    results.run_through(every, Outputs(destinations=(Destination("json", path),)), **options)


def shard(path, index, names, count=2, suite="abc"):
    save(path, [results.passing(name) for name in names], shard=(index, count), suite=suite_digest(suite))


def test_show(nyx):
    assert nyx("show") == (2, "there is no record in .nyx-orch; `nyx-orch apply` leaves one for each run")
    save("r.json", results.one_of_each())
    assert "6 specs: 1 unexpected, 2 undecided, 3 as expected" in nyx("show")[1]
    for name in ("mended", "mended[db=sqlite]", "men*", "specs/mended.yaml"):
        assert nyx("show", name)[1].startswith("mended[db=sqlite]: fixed")
    assert nyx("show", "r.json", "APP-12")[1].startswith("open-bug: confirmed")
    assert "Authorization: Bearer [redacted]" in nyx("show", "--full", "cross-tenant")[1]
    assert [each["name"] for each in json.loads(nyx("show", "typo", "--format", "json")[1])["results"]] == [
        "typo"
    ]
    assert nyx("show", "mendd") == (2, "that run has no result named mendd; did you mean mended?")


def test_diff(nyx):
    save("a.json", [results.passing("a"), results.errored("b"), results.passing("c"), results.passing("d")])
    save("b.json", [results.confirmed("a"), results.passing("b"), results.passing("c"), results.passing("e")])
    assert nyx("diff", "a.json", "b.json") == nyx("diff") == nyx("diff", "a.json")
    assert nyx("diff") == (
        1,
        "worse    a  not_confirmed -> confirmed (expected not_confirmed)\n"
        "better   b  errored (setup_failed) -> not_confirmed\n"
        "added    e  not_confirmed\n"
        "removed  d  not_confirmed\n"
        "4 changes\n",
    )
    assert json.loads(nyx("diff", "--format", "json")[1])["changes"][0]["after"]["verdict"] == "confirmed"
    assert nyx("diff", "b.json") == (0, "No verdict changed.\n")


def test_a_report_made_later_is_the_same(nyx):
    results.run_through(results.one_of_each(), results.all_formats(Path("first")))
    flags = [f"--{each.format}={each.path}" for each in results.all_formats(Path("later")).destinations]
    assert nyx("report", *flags)[0] == 1
    for path in Path("first").iterdir():
        assert Path("later", path.name).read_bytes() == path.read_bytes()


def test_a_refused_merge_leaves_no_old_pass_and_loses_no_shard(nyx):
    shard("1.json", 1, "ac")
    shard("2.json", 2, "b")
    assert nyx("report", "1.json", "2.json", "--junit", "r.xml")[0] == 0
    assert nyx("report", "1.json", "--junit", "r.xml")[0] == 2
    assert Path("r.xml").read_text() == ""
    for slip in (["2.json"], ["1.json", "--html"]):
        assert nyx("report", *slip[:1], "--json", "1.json", *slip[1:])[0] == 2
    assert nyx("report", "1.json", "2.json")[0] == 0


def test_shards_merge_in_the_order_of_the_specs(nyx):
    shard("1.json", 1, "ac")
    shard("2.json", 2, "b")
    code, out = nyx("report", "2.json", "1.json", "--format", "json")
    assert (code, [each["name"] for each in json.loads(out)["results"]]) == (0, ["a", "b", "c"])
    code, out = nyx("report", "1.json", "--partial")
    assert code == 3
    assert "The run is not complete: shard 2/2 is missing." in out


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "shard 2/2 is missing"),
        ({"index": 1, "names": "b"}, "shard 1/2 is there twice"),
        ({"index": 2, "names": "b", "count": 3}, "one of 2 shards"),
        ({"index": 2, "names": "b", "suite": "abcd"}, "different suites"),
        ({"index": 2, "names": "bc"}, "c has more than one result"),
        ({"index": 2, "names": ""}, "are in no shard"),
    ],
)
def test_shards_that_do_not_add_up_are_refused(nyx, second, message):
    shard("1.json", 1, "ac")
    if second:
        shard("2.json", **second)
    code, said = nyx("report", *map(str, sorted(Path().glob("?.json"))), "--junit", "r.xml")
    assert code == 2
    assert message in said
    assert not Path("r.xml").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-200], "is damaged"),
        (lambda data: b"[" * 100_000, "is damaged"),
        (lambda data: data.replace(b"quiet", b"\xff"), "is damaged"),
        (lambda data: data.replace(b'"fired": false', b'"fired": 7'), "is damaged"),
        (lambda data: b'{"schema_version": 2}', "upgrade nyx-orch"),
    ],
)
def test_a_bad_record_is_refused(nyx, damage, message):
    save("r.json", [results.passing()])
    Path("r.json").write_bytes(damage(Path("r.json").read_bytes()))
    for command in ("show", "diff", "report"):
        code, said = nyx(command, "r.json")
        assert code == 2
        assert message in said
