"""Records and reports of real runs."""

import base64
import json
import re
import signal
import subprocess
from xml.etree import ElementTree

import jsonschema_rs
import pytest

from support.command import NYX_ORCH, nyx, write

FORMATS = ("json", "junit", "sarif", "markdown", "html")
EVERY_REPORT = [f"--{name}=out/report.{name}" for name in FORMATS]


def spec(name, invoke="print(@PAYLOAD)", payload="harmless", **more):
    harness = {"lang": "python", "setup": "import base64, os, time", "invoke": invoke}
    head = {"apiVersion": "nyx-orch/v1", "kind": "Harness", "name": name, "harness": harness}
    test = {"payload": payload, "control": "ok", "oracle": {"output_contains": "BUG"}}
    return json.dumps(head | test | {"expect": "not_confirmed"} | more)


def test_a_finding_reaches_every_report_and_the_secret_none(tmp_path):
    secret = "sk-0123456789abcdef"
    leak = "print(@PAYLOAD, os.environ['TOKEN'], base64.b64encode(os.environb[b'TOKEN']).decode())"
    finding = {"id": "APP-1", "severity": "high", "cwe": 79, "location": "app.py:2"}
    write(tmp_path, {"app.py": "\n\n", "a.yaml": spec("leaky", leak, "<b>BUG\x1b[2J", finding=finding)})
    done = nyx("apply", ".", "--env", "TOKEN", *EVERY_REPORT, cwd=tmp_path, env={"TOKEN": secret})
    assert done.returncode == 1, done.stderr

    reports = {name: (tmp_path / f"out/report.{name}").read_text() for name in FORMATS}
    [record] = (tmp_path / ".nyx-orch").glob("run-*")
    for text in (
        *reports.values(),
        record.read_text(),
        done.stdout,
        nyx("show", "leaky", cwd=tmp_path).stdout,
    ):
        assert "[redacted] [redacted]" in text
        assert secret not in text
        assert base64.b64encode(secret.encode())[:16].decode() not in text
        assert "\x1b" not in text
    assert "&lt;b&gt;<mark>BUG</mark>" in reports["html"]
    [result] = json.loads(reports["sarif"])["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "app.py"
    jsonschema_rs.validate(
        json.loads(nyx("schema", "report", cwd=tmp_path).stdout), json.loads(reports["json"])
    )

    # The reports lie among the specs now, and must not be taken for specs.
    write(tmp_path, {"a.yaml": spec("leaky")})
    assert nyx("apply", ".", cwd=tmp_path, env={"NYX_ORCH_JUNIT": "out/report.junit"}).returncode == 0
    assert ElementTree.parse(tmp_path / "out/report.junit").getroot().get("failures") == "0"
    assert nyx("diff", cwd=tmp_path).stdout.startswith("better   leaky  confirmed")


@pytest.mark.parametrize("value", ["q7z", " 1  ", "a long line\nq7z"])
def test_a_value_too_short_to_mask_is_refused(tmp_path, value):
    write(tmp_path, {"a.yaml": spec("a")})
    done = nyx("apply", ".", "--env", "PIN", cwd=tmp_path, env={"PIN": value})
    assert (done.returncode, "too short to mask" in done.stderr, "q7z" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("command", ["apply", "plan", "validate", "bisect", "env render", "exec"])
def test_a_refusal_shows_no_secret(tmp_path, command):
    write(tmp_path, {"a.yaml": spec("a", workspace="s3cr3tvalue")})
    words = ["--env", "TOKEN", "a.yaml"]
    argv = ["exec", *words[:2], "--spec", "a.yaml", "true"] if "exec" in command else command.split() + words
    done = nyx(*argv, cwd=tmp_path, env={"TOKEN": "s3cr3tvalue"})
    assert (done.returncode, "[redacted]" in done.stderr, "s3cr3tvalue" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("name", FORMATS)
def test_a_report_on_stdout_commands_no_ci_runner(tmp_path, name):
    write(tmp_path, {"a.yaml": spec("a", payload="::error::BUG\n  ::add-mask::x ##[error]y ##vso[task.z]")})
    done = nyx("apply", ".", f"--{name}=-", cwd=tmp_path)
    assert (done.returncode, "add-mask" in done.stdout) == (1, True)
    assert not re.search(r"^\s*::|##[a-z]*\[", done.stdout + done.stderr, re.MULTILINE)


def test_a_captured_token_shows_in_no_record_and_not_in_exec(tmp_path):
    login = {"id": "login", "run": "echo t=tok$((1200 + 34))", "outputs": {"token": {"regex": r"t=(\w+)"}}}
    use = {"id": "use", "run": "echo @PAYLOAD x$T", "env": {"T": "{{ steps.login.outputs.token }}"}}
    head = {"apiVersion": "nyx-orch/v1", "kind": "Chain", "name": "a", "oracle": {"output_contains": "BUG"}}
    write(
        tmp_path, {"a.yaml": json.dumps(head | {"steps": [login, use | {"payload": "BUG", "control": "ok"}]})}
    )
    report = nyx("apply", ".", "--format=json", cwd=tmp_path).stdout
    assert ("BUG x[redacted]" in report, "tok1234" in report) == (True, False)
    done = nyx("exec", "--spec=a.yaml", "--step=use", "--", "sh", "-c", "echo $T", cwd=tmp_path)
    assert done.stdout == "[redacted]\n"


def test_shards_merge_to_the_whole(tmp_path):
    write(
        tmp_path, {"a.yaml": spec("a", matrix={"n": [1, 2.5, "x", True]}), "b.yaml": spec("b", payload="BUG")}
    )
    for index in (1, 2):
        nyx("apply", ".", "--shard", f"{index}/2", "--json", f"{index}.json", cwd=tmp_path)
    merged = nyx("report", "1.json", "2.json", "--format", "json", cwd=tmp_path)
    assert merged.returncode == 1, merged.stderr
    assert [each["matrix"].get("n") for each in json.loads(merged.stdout)["results"]] == [
        1,
        2.5,
        True,
        "x",
        None,
    ]
    lacking_one = nyx("report", "1.json", cwd=tmp_path)
    assert lacking_one.returncode == 2
    assert "shard 2/2 is missing" in lacking_one.stderr


def test_a_report_path_that_cannot_be_written_stops_the_run_from_starting(tmp_path):
    write(tmp_path, {"a.yaml": spec("a")})
    done = nyx("apply", "a.yaml", "--html", "a.yaml/r.html", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot write the HTML report to a.yaml/r.html: not a directory" in done.stderr


def test_an_interrupted_run_writes_its_reports(tmp_path):
    write(tmp_path, {"a.yaml": spec("quick"), "b.yaml": spec("slow", "time.sleep(25); print(@PAYLOAD)")})
    argv = [NYX_ORCH, "apply", ".", *EVERY_REPORT]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().split()[:3] == ["ok", "not_confirmed", "quick"]
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    results = json.loads((tmp_path / "out/report.json").read_text())["results"]
    assert [(each["ok"], each["reason"]) for each in results] == [
        (True, "oracle_silent"),
        (False, "unfinished"),
    ]
    assert all("unfinished" in (tmp_path / f"out/report.{name}").read_text() for name in FORMATS)
