import json
import os
import pty
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.redaction import Redactor
from nyx_orch.orchestrator.report import document
from nyx_orch.orchestrator.report.events import Note, Warned
from nyx_orch.orchestrator.report.outputs import Destination, Outputs
from nyx_orch.orchestrator.report.records import record
from nyx_orch.orchestrator.report.reporter import Reporter
from nyx_orch.orchestrator.results import Result, Run, StepRecord, Subject
from support import results
from support.command import ROOT
from support.results import run_through

RECORDS = Path(".nyx-orch")
JSON_ON_STDOUT = "Outputs(destinations=(Destination('json', '-'),))"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, capfd):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def reporter_for(every, outputs=None, redactor=None):
    subjects = [each.subject for each in every]
    return Reporter(
        outputs or Outputs(), subjects=subjects, redactor=Redactor() if redactor is None else redactor
    )


def to_file(path, name="json"):
    return Outputs(destinations=(Destination(name, str(path)),))


def start(code, env=None, **streams):
    prelude = "import os, resource, sys; from pathlib import Path; from support.results import *\n"
    env = {"PYTHONPATH": str(ROOT / "tests"), "TERM": "xterm", "PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, "-c", prelude + code], env=env, text=True, **streams)


def in_a_process(code, **options):
    process = start(code, **options)
    out, err = process.communicate()
    assert "Traceback" not in err
    assert "Exception ignored" not in err
    return process.returncode, out, err


@pytest.mark.parametrize(
    ("every", "exit_code"),
    [
        ([], 0),
        ([results.passing(), results.fixed()], 0),
        ([results.errored(), results.confirmed()], 1),
        ([results.passing(), results.inconclusive()], 3),
        ([replace(results.errored(), ok=True)], 3),
    ],
)
def test_exit_codes(every, exit_code):
    assert run_through(every, results.all_formats(Path("new/folder"))) == exit_code
    assert json.loads(Path("new/folder/report.json").read_text())["summary"]["exit_code"] == exit_code
    assert len(os.listdir("new/folder")) == 5


def test_order_is_by_index_whatever_the_timing(capfd):
    every = [results.passing(f"spec-{n}") for n in range(50)]
    with reporter_for(every) as reporter:
        for index in reversed(range(50)):
            reporter.handle(results.finished(index, every[index]))
    names = [each.subject.name for each in every]
    assert [line.split()[2] for line in capfd.readouterr().out.splitlines()[:50]] == names
    assert list(record.durations(RECORDS)) == names


def test_the_unexpected_is_explained_and_the_expected_is_not(capfd):
    run_through([results.fixed(), results.inconclusive()])
    out = capfd.readouterr().out
    assert "      rejected_when: {raised: ValueError}\n" in out
    assert "PermissionError" not in out
    run_through([results.fixed()], Outputs(verbose=True))
    out = capfd.readouterr().out
    assert "trigger: no longer fires, rejected" in out
    assert "baseline trigger: fired" in out


@pytest.mark.parametrize("outputs", [Outputs(verbose=True), Outputs(shows_proofs=True)])
def test_a_long_patch_is_shown_from_its_start_and_whole_in_a_proof(capfd, outputs):
    run_through([replace(results.fixed(), undone="".join(f"line {n}\n" for n in range(100)))], outputs)
    out = capfd.readouterr().out
    assert "| line 0\n" in out
    assert ("| line 99\n" in out) == outputs.shows_proofs


def test_json_is_alone_on_stdout_and_notes_are_harmless(capfd):
    with reporter_for([], to_file("-"), Redactor(["s3cr3tvalue"])) as reporter:
        reporter.handle(Note("::error::building"))
        reporter.handle(Warned("s3cr3tvalue\x1b[2J"))
    out, err = capfd.readouterr()
    assert json.loads(out)["run"]["warnings"] == ["[redacted]\x1b[2J"]
    assert err.startswith("\\::error::building\nwarning: [redacted]\\x1b[2J\n")


def test_an_interrupted_run_keeps_what_it_finished():
    every = [results.fixed(), results.passing()]
    with suppress(KeyboardInterrupt), reporter_for(every, to_file("r.json")) as reporter:
        reporter.handle(results.finished(1, every[1]))
        raise KeyboardInterrupt
    report = record.load(Path("r.json"))
    assert [entry.standing for entry in report.briefs()] == ["unfinished", "passed"]
    assert (report.invocation.stopped, report.summary().exit_code) == ("interrupted", 3)


def test_a_killed_run_leaves_its_results_and_no_stale_report():
    run_through([results.passing()], to_file("r.json"))
    in_a_process(
        "outputs = Outputs(destinations=(Destination('json', 'r.json'),))\n"
        "with Reporter(outputs, subjects=[fixed().subject, subject('b')], redactor=Redactor()) as reporter:\n"
        "    reporter.handle(finished(0, fixed())); os.kill(os.getpid(), 9)"
    )
    assert Path("r.json").read_text() == ""
    with record.newest(RECORDS, 1)[0].open("ab") as journal:
        journal.write(b'{"name":"b","kind":"Har')
    assert [entry.standing for entry in record.load(RECORDS).briefs()] == ["passed", "unfinished"]


def test_memory_does_not_grow_with_output():
    result = results.confirmed(trigger=results.firing(b"x" * 500_000))
    with reporter_for([result] * 40, results.all_formats(Path())) as reporter:
        tracemalloc.start()
        for index in range(40):
            reporter.handle(results.finished(index, result))
        reporter.close(None)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 10_000_000


def test_pruning_spares_live_records_and_other_files():
    with reporter_for([results.passing("slow")]):
        [live] = RECORDS.glob("*.jsonl")
        (RECORDS / "notes.json").touch()
        for n in range(4):
            run_through([results.passing(f"run-{n}")], Outputs(keep=2))
        assert live.exists()
        assert len(list(RECORDS.glob("run-*.json"))) == 2
        assert list(record.durations(RECORDS)) == ["run-3"]
    assert (RECORDS / "notes.json").exists()
    assert (RECORDS / ".gitignore").read_text() == "*\n"


def test_a_folder_of_the_users_own_is_not_hidden_from_git():
    run_through([results.passing()], Outputs(out=Path()))
    assert not Path(".gitignore").exists()


def test_keep_0_writes_nothing():
    assert run_through([results.confirmed()], Outputs(keep=0)) == 1
    assert os.listdir() == []


def test_planted_links_lead_nowhere(tmp_path, capfd):
    outside = tmp_path / "outside"
    outside.mkdir()
    victim = outside / "run-20200101T000000Z-00000000.json"
    victim.write_text("mine")
    RECORDS.symlink_to(outside)
    assert run_through([results.passing()], Outputs(keep=1)) == 0
    assert ".nyx-orch is a symbolic link" in capfd.readouterr().err
    RECORDS.unlink()
    RECORDS.mkdir()
    (RECORDS / ".gitignore").symlink_to(outside / "new")
    (RECORDS / victim.name).symlink_to(victim)
    assert run_through([results.passing()], Outputs(keep=1)) == 0
    Path("r.json").symlink_to(victim)
    Path("build").symlink_to(outside)
    for outputs in (to_file("r.json"), to_file(Path.cwd() / "build/r.json"), Outputs(out=Path("build/x"))):
        with pytest.raises(Refused, match="symbolic link"):
            run_through([results.passing()], outputs)
    assert [(path, path.read_text()) for path in outside.iterdir()] == [(victim, "mine")]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (to_file("."), "it is a folder"),
        (to_file("file/r.json"), "not a directory"),
        (to_file("x" * 300), "too long"),
        (to_file("specs/quiet.yaml"), "one of the inputs"),
        (to_file("other.yaml"), "--json takes the name of the file"),
        (Outputs(destinations=(Destination("json", "r"), Destination("html", "./r"))), "also where the JSON"),
        (Outputs(destinations=(Destination("json", "-"), Destination("html", "-"))), "only one report"),
        (Outputs(out=Path("file")), "cannot keep"),
    ],
)
def test_bad_paths_are_refused_before_the_run(outputs, message):
    Path("file").touch()
    with pytest.raises(Refused, match=message):
        reporter_for([results.passing()], outputs).__enter__()


def test_a_read_only_folder_costs_only_the_record():
    Path().chmod(0o555)
    code, out, err = in_a_process(
        "import tempfile; os.getuid() or os.setuid(65534)\n"
        f"sys.exit(run_through([passing()], {JSON_ON_STDOUT}))"
    )
    assert (code, json.loads(out)["summary"]["passed"]) == (0, 1)
    assert "warning: cannot keep a whole record in .nyx-orch: permission denied" in err


@pytest.mark.parametrize(("asked", "exit_code"), [("", 0), ("out=Path('records')", 3)])
def test_results_that_the_disk_refuses_are_still_delivered(asked, exit_code):
    code, out, err = in_a_process(
        "resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))\n"
        f"sys.exit(run_through([fixed(f's{{n}}') for n in range(9)], replace({JSON_ON_STDOUT}, {asked})))"
    )
    assert code == exit_code
    assert [len(each["runs"]) for each in json.loads(out)["results"]] == [4] * 9
    assert "file too large" in err


def test_a_report_that_fails_is_not_exit_0_and_stops_no_other(capfd):
    outputs = Outputs(destinations=(Destination("junit", "/dev/full"), Destination("json", "r.json")))
    assert run_through([results.passing()], outputs) == 3
    assert "cannot write the JUnit XML report to /dev/full: no space left" in capfd.readouterr().err
    assert record.load(Path("r.json")).summary().passed == 1


@pytest.mark.parametrize(
    ("damage", "outputs", "exit_code"),
    [
        ("r, w = os.pipe(); os.close(r); os.dup2(w, 1)", "None", 0),
        ("r, w = os.pipe(); os.close(r); os.dup2(w, 1)", JSON_ON_STDOUT, 3),
        ("sys.stdout = None", JSON_ON_STDOUT, 3),
        ("os.dup2(os.open('/dev/full', os.O_WRONLY), 1)", "None", 3),
    ],
)
def test_a_broken_stdout(damage, outputs, exit_code):
    assert in_a_process(f"{damage}\nsys.exit(run_through([passing()], {outputs}))")[0] == exit_code
    assert record.load(RECORDS).summary().passed == 1


def test_a_pipe_gets_plain_lines_without_rich():
    code = "run_through([confirmed('café')]); assert 'rich' not in sys.modules"
    _, out, _ = in_a_process(code, env={"PYTHONIOENCODING": "ascii"})
    assert out.startswith("FAIL  confirmed     caf\\xe9  expected not_confirmed\n")


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_a_terminal_gets_progress_and_then_the_lines(env):
    ours, theirs = pty.openpty()
    code = (
        "result = confirmed('[blink]x\\x1b]0;title')\n"
        "with Reporter(Outputs(), subjects=[result.subject], redactor=Redactor()) as reporter:\n"
        "    from nyx_orch.orchestrator.report.events import Warned\n"
        "    for event in Started(0), Warned('[bold]careful'), finished(0, result): reporter.handle(event)"
    )
    process = start(code, env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait() == 0
    assert screen.index(b"1/1") < screen.index(b"FAIL")
    assert b"[blink]x\\x1b]0;title" in screen
    assert b"[bold]careful" in screen
    assert b"\x1b]0;" not in screen
    assert (b"\x1b[31m" in screen) == (not env)
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l"), "the cursor is shown again"


def test_every_stored_field_has_a_source():
    """Fields are copied by name, so one that was renamed on one side would silently keep its default."""
    sources = {
        document.Run: ([Run], {"service_logs", "callbacks"}),
        document.Step: ([StepRecord, Observation], {"other_answers"}),
        document.Entry: ([Result, Subject], {"id", "broken_by"}),
    }
    for stored, (origins, computed) in sources.items():
        known = {name for origin in origins for name in dir(origin)}
        assert set(stored.__struct_fields__) - known == computed
