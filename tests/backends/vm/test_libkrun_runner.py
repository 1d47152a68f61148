"""libkrun's runner without the library: what it asks for, and what is left to it once confined."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import pytest

from nyx_orch.backends.vm.launchers import libkrun_runner
from nyx_orch.backends.vm.launchers.libkrun import Libkrun
from nyx_orch.backends.vm.machine import Machine
from support.host import lacking


class Recorder:
    def __init__(self, lacks="", fails=""):
        self.calls = []
        self._lacks, self._fails = lacks, fails

    def __getattr__(self, name):
        if name == self._lacks:
            raise AttributeError(name)
        return lambda *arguments: self.calls.append((name, *arguments)) or (-22 if name == self._fails else 0)


@pytest.fixture
def asked(paper_guest, tmp_path):
    launch = Libkrun(Path("libkrun.so.1"), None).prepare(Machine(paper_guest, tmp_path, 256))
    return json.loads((tmp_path / launch.argv[-1]).read_text())


def test_the_guest_gets_no_network_no_folder_and_no_variable_of_the_hosts(asked):
    krun = Recorder()
    libkrun_runner.configure(krun, asked, 7)
    calls = {name: arguments for name, *arguments in krun.calls}
    assert "krun_disable_implicit_vsock" in calls
    assert not [
        name for name in calls if name.startswith(("krun_add_vsock", "krun_add_net", "krun_add_virtiofs"))
    ]
    assert calls["krun_set_exec"][-1][:2] == [b"NYX_CHANNEL=serial", None]
    disks = [(call[2], call[4].value) for call in krun.calls if call[0] == "krun_add_disk"]
    assert disks == [(b"root", True), (b"data", False)]


def test_a_library_that_cannot_turn_its_network_off_is_not_used(asked):
    with pytest.raises(OSError, match="lacks krun_disable_implicit_vsock"):
        libkrun_runner.configure(Recorder(lacks="krun_disable_implicit_vsock"), asked, 7)
    with pytest.raises(OSError, match="krun_disable_implicit_vsock failed: Invalid argument"):
        libkrun_runner.configure(Recorder(fails="krun_disable_implicit_vsock"), asked, 7)


def test_the_runner_starts_and_names_a_library_that_it_cannot_load(paper_guest, tmp_path):
    launch = Libkrun(tmp_path / "absent.so", None).prepare(Machine(paper_guest, tmp_path, 256))
    done = subprocess.run(launch.argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "absent.so" in done.stderr and "Traceback" not in done.stderr


CONFINED = """
import os, socket
from nyx_orch.backends.vm.launchers.libkrun_runner import confine
confine("root", "data")
for name, action in {
    "read root": lambda: open("root").read(),
    "write root": lambda: open("root", "a"),
    "write data": lambda: open("data", "r+"),
    "read canary": lambda: open("canary").read(),
    "chmod canary": lambda: os.chmod("canary", 0o777),
    "make a file": lambda: open("new", "w"),
    "make a socket": socket.socket,
    "signal": lambda: os.kill(os.getppid(), 0),
    "run a program": lambda: os.execv("/bin/true", ["true"]),
}.items():
    try:
        action()
        print(name)
    except OSError:
        pass
print("done")
"""


def test_the_confined_runner_keeps_its_disks_and_nothing_else(tmp_path):
    if sys.platform != "linux" or ctypes.CDLL(None).syscall(*map(ctypes.c_long, (444, 0, 0, 1))) < 1:
        lacking("Landlock")
    for name in ("root", "data", "canary"):
        (tmp_path / name).touch()
    allowed = subprocess.check_output([sys.executable, "-c", CONFINED], cwd=tmp_path, text=True)
    assert allowed.splitlines() == ["read root", "write data", "done"]
