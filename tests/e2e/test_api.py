"""The Python API, as docs/api.md describes it."""

import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nyx_orch.orchestrator import api
from support.command import ROOT, nyx, write

SECRET = "api-s3cr3t-value"


def harness(name, invoke="echo @PAYLOAD", more=""):
    return f"""
        apiVersion: nyx-orch/v1
        kind: Harness
        name: {name}
        harness: {{lang: sh, invoke: '{invoke}'}}
        payload: bad
        control: good
        oracle: {{output_contains: bad}}
        expect: confirmed
        {more}
    """


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_the_examples_run(project):
    nyx("init", cwd=project)
    nyx("apply", ".", cwd=project)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    assert len(examples) == 4
    for example in examples:
        exec(example, {})


def test_it_needs_no_click():
    code = "import sys; from nyx_orch.orchestrator import api; sys.exit('click' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_thread_gets_masked_results_and_the_process_is_left_alone(project):
    write(project, {"a.yaml": harness("a", "echo @PAYLOAD $TOKEN")})
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    def run():
        permissions = api.grant(env={"TOKEN": SECRET})
        with api.Session(permissions) as session:
            return list(session.run(session.plan(api.load(project, permissions))))

    with ThreadPoolExecutor() as pool:
        started, finished = pool.submit(run).result()
    assert (started, finished.index, finished.result.ok) == (api.Started(0), 0, True)
    assert finished.result.runs[-1].steps[0].output.text == "bad [redacted]\n"
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_nothing_is_granted_unasked(project, tmp_path):
    write(project, {"a.yaml": harness("a", more=f"sandbox: {{allow_read: [{tmp_path}]}}")})
    with pytest.raises(api.InvalidSpecs, match="--allow-path"):
        api.load(".")
    assert api.load(".", api.grant(allow_path=".."))
    assert api.grant(allow_path=str(tmp_path)).paths == (tmp_path,)
    with api.Session() as session, pytest.raises(api.Refused, match="--allow-path"):
        session.sandbox(tmp_path)
    with pytest.raises(api.Refused, match="too short to mask"):
        api.grant(env={"PIN": "12"})
    with pytest.raises(api.Refused, match="least isolation"):
        api.BackendOptions(min_isolation="some")


def test_a_refused_plan_leaves_the_session_usable(project):
    write(project, {"a.yaml": harness("a", more="sandbox: {backend: process}"), "b.yaml": harness("b")})
    with api.Session() as session:
        with pytest.raises(api.Refused, match="may not switch the sandbox off"):
            session.plan(api.load("a.yaml"))
        assert [each.ok for _ in range(2) for each in session.results(api.load("b.yaml"))] == [True, True]


@pytest.mark.parametrize("keeps_the_iterator", [False, True])
def test_leaving_early_stops_the_run(project, keeps_the_iterator):
    write(project, {"a.yaml": harness("a", "sleep 500; echo @PAYLOAD", "sandbox: {timeout: 900s}")})
    cases, threads = api.load("."), set(threading.enumerate())
    with api.Session() as session:
        events = session.run(session.plan(cases))
        assert next(events) == api.Started(0)
        if not keeps_the_iterator:
            del events
    new = {thread.name.partition("_")[0] for thread in set(threading.enumerate()) - threads}
    assert not new & {"job", "pass"}
    with pytest.raises(api.Refused, match="was stopped"):
        session.results(cases)


def test_a_cancelled_case_is_not_ok(project):
    write(project, {"a.yaml": harness("a", "sleep 500; echo @PAYLOAD", "sandbox: {timeout: 900s}")})
    with api.Session() as session:
        session.plan(cases := api.load("."))
        threading.Timer(1, session.cancel.set).start()
        [result] = session.results(cases)
    assert (result.ok, result.standing) == (False, "unfinished")


def test_a_sandbox_masks_secrets_and_hides_even_a_new_private_file(project):
    subprocess.run(["git", "init", "-q"], check=True)
    write(project, {".gitignore": ".env"})
    script = ["sh", "-c", "echo $TOKEN $OWN | tee out; cat .env"]
    with api.Session(api.grant(env={"TOKEN": SECRET})) as session:
        sandbox = session.sandbox()
        sandbox.run(["true"])
        write(project, {".env": "KEY=private"})
        outcome = sandbox.run(script, capture=["out"], env={"OWN": "mine"})
        assert sandbox.run(["sleep", "500"], timeout=0.1).status == api.TimedOut()
        with pytest.raises(api.SandboxError, match="leaves the view"):
            sandbox.run(["true"], capture=["../out"])
    assert outcome.status == api.Exited(1)
    assert outcome.stdout.data == outcome.captured["out"].content.data == b"[redacted] mine\n"
    assert not (project / "out").exists()
