"""`nyx-orch exec`."""

import os
import pty
import signal
import subprocess

import pytest

from support.command import NYX_ORCH, nyx, write
from support.history import FIXED, VULNERABLE, Repo, harness


def run(script, *flags, cwd, **options):
    return nyx("exec", *flags, "--", "sh", "-c", script, cwd=cwd, **options)


def test_a_view_of_this_folder_and_no_more(tmp_path):
    write(tmp_path, {"project/file": "inside\n", "private": "outside\n"})
    script = f'cat file {tmp_path}/private; echo changed > file; cat; echo "[$TOKEN]" >&2; exit 7'
    done = run(script, cwd=tmp_path / "project", stdin="typed", env={"TOKEN": "mine"})
    assert (done.returncode, done.stdout) == (7, "inside\n")
    assert done.stderr.endswith("[]\n")
    assert (tmp_path / "project/file").read_text() == "inside\n"
    assert os.listdir(tmp_path / "project") == ["file"]


def test_the_fixtures_variables_and_baseline_of_a_spec(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"app.py": VULNERABLE}, tag="v1")
    repo.commit(
        {"app.py": FIXED, "spec.yaml": harness("baseline: {git: v1}", "sandbox: {env: {MODE: test}}")}
    )
    script = 'grep -q "$NYX_CANARY" private.txt && echo $MODE $(cat "$NYX_PAYLOAD_PATH") $(wc -l < app.py)'
    assert run(script, "--spec", "spec.yaml", cwd=tmp_path).stdout == "test ../private.txt 4\n"
    assert (
        run(script, "--spec", "spec.yaml", "--control", "--baseline", cwd=tmp_path).stdout
        == "test march.txt 2\n"
    )


def test_python_is_the_runtime_of_the_spec(tmp_path):
    spec = harness().replace("lang: python", "lang: python, runtime: ./own")
    write(tmp_path, {"spec.yaml": spec, "own": '#!/bin/sh\necho own "$@"\n'})
    (tmp_path / "own").chmod(0o755)
    assert nyx("exec", "--spec", "spec.yaml", "python3", "-V", cwd=tmp_path).stdout == "own -V\n"


def test_a_step_gets_its_services_and_what_came_before(tmp_path):
    nyx("init", "--kind", "chain", cwd=tmp_path)
    code = """if True:
        import json, os, urllib.request as web
        headers = {"Authorization": "Bearer " + json.loads(os.environ["NYX_PREV_OUTPUT"])["token"]}
        url = os.environ["NYX_SERVICE_NOTES_URL"] + "/notes/ann"
        print(web.urlopen(web.Request(url, headers=headers)).read())
    """
    flags = ("--spec", "chain.yaml", "--step", "read")
    done = nyx("exec", *flags, "--", "python3", "-c", code, cwd=tmp_path)
    assert "two lamps" in done.stdout, done.stderr

    (spec := tmp_path / "chain.yaml").write_text(spec.read_text().replace("method: POST", "method: PUT"))
    done = run("echo reached", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, "")
    assert "the step `login`, which comes first, failed: HTTP 501" in done.stderr


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["--", "sh", "-c", "kill -9 $$"], 137, ""),
        (["--timeout", "200ms", "--", "sleep", "30"], 124, "stopped after 200ms"),
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--spec", "spec.yaml", "--", "seq", "100000"], 0, "the output was cut"),
        (["--spec", "spec.yaml", "--step", "other", "--", "true"], 2, "there is no step `other`"),
        (["--spec", "spec.yaml", "--baseline", "--", "true"], 2, "no `baseline`"),
        (["--spec", "wide.yaml", "--", "true"], 2, "--allow-path"),
        (["--step", "a", "--", "true"], 2, "need --spec"),
    ],
)
def test_how_it_ends(tmp_path, args, code, said):
    write(
        tmp_path,
        {"spec.yaml": harness("sandbox: {max_output: 10KiB}"), "wide.yaml": harness("workspace: ..")},
    )
    done = nyx("exec", *args, cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr


def test_output_is_live_and_a_signal_ends_it(tmp_path):
    argv = [NYX_ORCH, "exec", "--timeout", "5m", "--", "sh", "-c", r"printf '\377early\n'; sleep 300"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\xffearly\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM


def test_a_secret_is_redacted_even_if_it_comes_in_pieces(tmp_path):
    script = 'printf "is %.3s" "$TOKEN"; sleep 0.3; printf "%s\\nend" "${TOKEN#???}"'
    done = run(script, "--env", "TOKEN", cwd=tmp_path, env={"TOKEN": "a-secret-value"})
    assert done.stdout == "is [redacted]\nend"


def test_a_terminal_gets_no_escape_sequences(tmp_path):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stdout:
        subprocess.run(
            [NYX_ORCH, "exec", "--", "printf", r"\033[2J"], cwd=tmp_path, stdout=stdout, check=True
        )
        assert terminal.read(100) == rb"\x1b[2J"
