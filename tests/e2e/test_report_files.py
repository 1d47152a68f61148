"""Reports and records destroy nothing, follow no planted link, and leave no old pass behind."""

import json
import stat
from pathlib import Path

import pytest

from nyx_orch.orchestrator.report.outputs import FORMATS
from support.command import nyx, write

EVERY_REPORT = [f"--{name}=report.{name}" for name in FORMATS]


def spec(name="a", invoke="echo @PAYLOAD", **more):
    head = {"apiVersion": "nyx-orch/v1", "kind": "Harness", "name": name, "expect": "not_confirmed"}
    test = {"payload": "odd", "control": "fine", "oracle": {"output_contains": "BUG"}}
    return json.dumps(head | {"harness": {"lang": "sh", "invoke": invoke}} | test | more)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project", {"a.json": spec()})
    return tmp_path / "project"


def test_records_are_private_and_a_report_keeps_its_mode(project):
    modes = dict(zip(FORMATS, (0o600, 0o640, 0o666, 0o604, 0o660), strict=True))
    # The second of these shards has no specs.
    for flags in (["--shard=1/2"], ["--shard=2/2"], []):
        assert nyx("apply", "a.json", *flags, *EVERY_REPORT, cwd=project).returncode == 0
        if flags == ["--shard=1/2"]:
            for name, bits in modes.items():
                (project / f"report.{name}").chmod(bits)
    assert {name: mode(project / f"report.{name}") for name in FORMATS} == modes
    assert {mode(path) for path in project.glob(".nyx-orch/run-*")} == {0o600}
    assert mode(project / ".nyx-orch") == 0o700


@pytest.mark.parametrize("command", ["apply", "report"])
@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--json", spec("b")),
        ("--json", '{"schema_version": 1, "run": {"id": "of another tool"}}'),
        ("--junit", '<?xml version="1.0"?>\n<testsuites name="pytest"/>'),
        ("--markdown", "## About nyx-orch: notes\n"),
    ],
)
def test_a_file_that_is_no_report_stays(project, command, flag, text):
    write(project, {"mine": text})
    done = nyx(command, flag, "mine", "a.json", cwd=project)
    assert (done.returncode, "no report of nyx-orch" in done.stderr) == (2, True)
    assert (project / "mine").read_text() == text
    assert not (project / ".nyx-orch").exists()


@pytest.mark.parametrize(
    "mistake",
    ["missing.yaml", "--tga=x", "--jobs=0", "--env=NOT_SET", "--tag=typo", "--html=a.json", "--var"],
)
def test_a_refused_run_leaves_no_old_pass(project, mistake):
    old = project / "old.json"
    old.write_bytes(
        (Path(__file__).parents[1] / "orchestrator/report/released/0.1.0-report.json").read_bytes()
    )
    old.chmod(0o640)
    assert nyx("apply", "a.json", mistake, cwd=project, env={"NYX_ORCH_JSON": "old.json"}).returncode == 2
    assert (old.read_text(), mode(old)) == ("", 0o640)


def test_a_report_may_replace_the_one_that_balances_its_shard(project):
    (project / "r.json").touch()
    for _ in range(2):
        done = nyx("apply", "a.json", "--shard=1/1", "--durations=r.json", "--json=r.json", cwd=project)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("plant", "exit_code"),
    [
        ("ln -sfn ../../elsewhere/r.json reports/r.json", 0),
        ("rm -rf reports; ln -s ../elsewhere reports", 3),
        ("rm -rf records; ln -s ../elsewhere records", 3),
    ],
)
def test_a_link_that_a_spec_left_is_not_followed(project, tmp_path, plant, exit_code):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    out.mkdir()
    write(elsewhere, {"r.json": "", "run-20200101T000000Z-00000000.json": "old"})
    invoke = f"if [ @PAYLOAD = odd ]; then cd {out}; {plant}; fi"
    write(project, {"a.json": spec(invoke=invoke, sandbox={"allow_write": [str(out)]})})
    flags = ["--allow-write", out, "--json", out / "reports/r.json", "--out", out / "records", "--keep=1"]
    assert nyx("apply", "a.json", *flags, cwd=project).returncode == exit_code
    if exit_code:
        done = nyx("apply", "a.json", *flags, cwd=project)
        assert (done.returncode, "is a symbolic link" in done.stderr) == (2, True)
    assert sorted(path.read_text() for path in elsewhere.iterdir()) == ["", "old"]


def test_the_operators_own_link_is_followed_but_not_the_checkouts(project, tmp_path):
    write(tmp_path, {"real/keep": "", "project/.git/HEAD": "", "project/sub/keep": ""})
    (tmp_path / "own").symlink_to("real")
    (project / "planted").symlink_to("../real")
    (tmp_path / "via").symlink_to(project / "planted")
    (tmp_path / "dangling").symlink_to("real/new")
    for path, exit_code in {
        "../planted/r": 2,
        "../../via/r": 2,
        "../../dangling": 2,
        "../../own/r": 0,
    }.items():
        assert nyx("apply", "../a.json", "--json", path, cwd=project / "sub").returncode == exit_code, path
    assert sorted(path.name for path in (tmp_path / "real").iterdir()) == ["keep", "r"]
