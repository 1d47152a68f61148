"""A guest that hangs, dies or lies. A script plays it, so nothing here boots."""

import errno
import os
import select
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from nyx_orch.backends.agent import link
from nyx_orch.backends.contract import MIB, Exited, Killed, RunOptions
from nyx_orch.backends.errors import ConfigError, SandboxIOError, SpawnError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.vm.backend import VmBackend
from nyx_orch.backends.vm.machine import Launch

PRELUDE = f"""
import os, sys, time
sys.path.append({str(Path(__file__).with_name("stand_ins"))!r})
from scripted_agent import ScriptedAgent
from nyx_orch.backends.agent.wire import *
def boot():
    global link, end
    link = ScriptedAgent("channel")
    end = link.end
def start():
    boot()
    link.send(STARTED)
globals().update({{name: kind for name, kind in vars(Kind).items() if name.isupper()}})
"""


@dataclass
class Scripted:
    script: str
    isolation = "none"
    emulated = False
    folder: Path | None = None

    def prepare(self, machine):
        self.folder = machine.folder
        script = f"{PRELUDE}\n{self.script}\ntime.sleep(120)"
        return Launch((sys.executable, "-uc", script), machine.folder / "channel")


@pytest.fixture
def play(paper_guest, workspace):
    def run(script, boot_timeout=60, **options):
        launcher = Scripted(script)
        with closing(VmBackend("scripted", launcher, paper_guest, boot_timeout)) as backend:
            sandbox = Sandbox(backend)
            try:
                sandbox.run(RunOptions(argv=("true",), workspace=workspace, disk=MIB, **options))
                return sandbox.wait()
            finally:
                assert not launcher.folder.exists()

    return run


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_a_sound_script_passes_for_a_guest(play):
    outcome = play("start(); link.send(OUTPUT, 1, b'hello'); end(3)")
    assert (outcome.status, outcome.stdout.data) == (Exited(3), b"hello")


def test_a_crashing_runner_is_an_error_with_its_last_lines(play):
    with pytest.raises(SpawnError) as error:
        play("[print('line', n) for n in range(100)]; print('\\x1b[2Jgone'); os.abort()")
    message = str(error.value)
    assert "stopped while booting" in message and "signal 6" in message
    assert "line 99" in message and "line 50" not in message
    assert "?[2Jgone" in message


@pytest.mark.parametrize("script", ["pass", "boot()"])
def test_a_boot_that_hangs_is_stopped(play, script):
    with pytest.raises(SpawnError, match="did not boot within 1 s"):
        play(script, boot_timeout=1)


def test_a_guest_that_vanishes_has_no_status(play):
    with pytest.raises(SandboxIOError, match=r"(?s)stopped during the run.*Kernel panic"):
        play("start(); print('Kernel panic'); sys.exit(0)")


def test_a_guest_that_ignores_the_timeout_is_an_error(play, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 1)
    with pytest.raises(SandboxIOError, match="stopped answering"):
        play("start()", timeout=0.1)


def test_a_capture_that_never_comes_is_not_a_missing_file(play):
    with pytest.raises(SandboxIOError):
        play("start(); end(); link.receive(); sys.exit()", capture_files=("proof",))


@pytest.mark.parametrize(
    "lie",
    [
        "link.send(OUTPUT, 1, bytes(CHUNK + 1))",
        "link.send(OUTPUT, 1, bytes(100)); link.send(OUTPUT, 1, bytes(100))",
        "link.send(OUTPUT, 3, b'x')",
        "link.send(FILE_DATA, 0, b'never asked for')",
        "link.send(ENDED, 0, b'short')",
        "end(4000)",
        "link.send(STARTED)",
        "link.send(200)",
        "link.send(OPEN, 1, COUNT.pack(1))",
        "link.send(OPEN, 2, b'x')",
        "link.send(FAILED)",
        "end(); end(1)",
        "end(); link.receive(); link.send(FILE_END, 0, b'x')",
        "end(); link.receive(); link.send(FILE_DATA, 0, bytes(200))",
    ],
)
def test_a_guest_that_breaks_the_protocol_is_an_error(play, lie):
    with pytest.raises(SandboxIOError, match="broke the protocol"):
        play(f"start(); {lie}", max_output_bytes=100, capture_files=("proof",))


def test_a_status_before_the_start_is_an_error(play):
    with pytest.raises(SpawnError, match="broke the protocol"):
        play("boot(); end()")


def test_refusals_cannot_steer_the_terminal(play):
    outcome = play(r"boot(); link.send(STARTED, 0, b'no\x1b[2J\0nor'); end()")
    assert outcome.refusals == ("no?[2J", "nor")


def test_the_host_decides_which_ports_a_guest_reaches(play):
    with socket.create_server(("127.0.0.1", 0)) as undeclared:
        ask = f"link.send(OPEN, 2, COUNT.pack({undeclared.getsockname()[1]}) + b'127.0.0.1')"
        outcome = play(f"start(); {ask}; end(link.receive() != (OPENED, 2, COUNT.pack({errno.EACCES})))")
        assert outcome.status == Exited(0)
        assert not select.select([undeclared], [], [], 0)[0]


def test_close_stops_a_vm_that_is_still_booting(paper_guest, workspace, tmp_path):
    record = tmp_path / "pid"
    launcher = Scripted(f"open({str(record)!r}, 'w').write(str(os.getpid()))")
    backend = VmBackend("scripted", launcher, paper_guest, 120)
    closer = threading.Thread(
        target=lambda: (eventually(lambda: record.exists() and record.read_text()), backend.close())
    )
    closer.start()
    with pytest.raises(SpawnError, match="was stopped"):
        Sandbox(backend).run(RunOptions(argv=("true",), workspace=workspace, disk=MIB))
    closer.join()
    assert not is_running(record.read_text())
    assert not launcher.folder.exists()


def test_close_kills_a_running_child(paper_guest, workspace):
    backend = VmBackend("scripted", Scripted("start()"), paper_guest, 60)
    sandbox = Sandbox(backend)
    sandbox.run(RunOptions(argv=("true",), workspace=workspace, disk=MIB, capture_files=("proof",)))
    pid = sandbox.pid
    backend.close()
    assert not is_running(pid)
    outcome = sandbox.wait()
    assert outcome.status == Killed()
    assert outcome.captured["proof"].content.unreadable


def test_no_vm_outlives_a_killed_orchestrator(tmp_path):
    script = """
        import time
        from nyx_orch.backends.vm.machine import Vmm
        print(Vmm(("sleep", "120"), ".").pid, flush=True)
        time.sleep(120)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE) as owner:
        pid = int(owner.stdout.readline())
        assert is_running(pid)
        owner.kill()
    eventually(lambda: not is_running(pid))


def test_the_vmm_inherits_no_variable(play, monkeypatch):
    monkeypatch.setenv("OPERATORS_SECRET", "canary")
    assert play("start(); end('OPERATORS_SECRET' in os.environ)").status == Exited(0)


def test_a_long_temporary_folder_still_holds_the_socket(play, tmp_path, monkeypatch):
    deep = tmp_path / ("long" * 30)
    os.mkdir(deep)
    monkeypatch.setattr("nyx_orch.backends.vm.child.temporary_folder", lambda: deep)
    assert play("start(); end()").status == Exited(0)


@pytest.mark.parametrize("text", ["soon", "0", "-1", "inf", "nan"])
def test_a_bad_boot_timeout_is_refused(play, monkeypatch, text):
    monkeypatch.setenv("NYX_ORCH_BOOT_TIMEOUT", text)
    with pytest.raises(ConfigError, match="number of seconds"):
        play("start(); end()")
