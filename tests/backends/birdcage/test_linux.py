"""Ordinary programs work in both tiers, and the helpers recover from faults."""

import os
import secrets
import signal
import sys
import time
from pathlib import Path

import pytest

from nyx_orch.backends.birdcage.backend import TIER_VARIABLE, open_backend
from nyx_orch.backends.birdcage.probe import prove_confinement
from nyx_orch.backends.contract import Exited, Needs
from nyx_orch.backends.errors import (
    BackendUnavailable,
    ConfigError,
    SandboxError,
    SandboxIOError,
    WorkspaceError,
)
from nyx_orch.backends.sandbox import Sandbox
from support.backends import TIERS, opened, python, run, sh
from support.processes import carrying, eventually

PROGRAMS = {
    "asyncio": """
import asyncio
async def main():
    server = await asyncio.start_server(lambda _, out: (out.write(b"ok"), out.close()), "127.0.0.1", 0)
    for _ in range(300):
        reader, writer = await asyncio.open_connection("localhost", server.sockets[0].getsockname()[1])
        assert await reader.read() == b"ok"
        writer.close()
asyncio.run(main())
""",
    "a-server-on-a-port-found-free": """
import socket, subprocess, sys, time, urllib.request
with socket.socket() as finder:
    finder.bind(("", 0))
    port = finder.getsockname()[1]
server = subprocess.Popen([sys.executable, "-m", "http.server", str(port)])
while socket.socket().connect_ex(("127.0.0.1", port)):
    assert server.poll() is None
    time.sleep(0.02)
assert urllib.request.urlopen(f"http://127.0.0.1:{port}/").status == 200
server.terminate()
assert server.wait() == -15
""",
    "metadata": """
import os, shutil
open("a", "w").close()
os.chmod("a", 0o750); os.utime("a", (5, 7)); os.chown("a", -1, os.getgid())
os.symlink("/usr", "link"); os.utime("link", (1, 1), follow_symlinks=False)
shutil.copy2("a", os.environ["TMPDIR"] + "/b")
info = os.stat(os.environ["TMPDIR"] + "/b")
assert (info.st_mode & 0o777, info.st_mtime, os.lstat("link").st_mtime) == (0o750, 7, 1)
""",
    "the-standard-library": """
import getpass, mimetypes, os, sqlite3, ssl, tempfile
mimetypes.init(); ssl.create_default_context(); getpass.getuser(); os.cpu_count()
sqlite3.connect("db").executescript("pragma journal_mode=wal; create table t(a); insert into t values (1)")
tempfile.TemporaryFile().write(b"x"); open("/dev/stdout", "w").close()
""",
}


@pytest.fixture(scope="module", params=[*TIERS, "landlock-abi3"])
def cage(request):
    with opened(request.param) as backend:
        yield backend


@pytest.mark.parametrize("name", PROGRAMS)
def test_ordinary_programs_work(cage, tmp_path, name):
    outcome = run(cage, python(PROGRAMS[name], tmp_path, timeout=30))
    assert outcome.status == Exited(0), outcome.stderr.data.decode()


def test_the_operators_python_is_on_the_childs_path(cage, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    outcome = run(cage, sh("python3 -c 'import sys; print(sys.prefix)'", tmp_path))
    assert outcome.stdout.data.decode().strip() == sys.prefix


def test_a_program_named_by_its_path_is_granted_nothing(cage, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "tool").write_text("#!/bin/sh\necho ran\n")
    (tmp_path / "tool").chmod(0o755)
    assert run(cage, sh("$1", tmp_path / "in", tmp_path / "tool")).status == Exited(126)


def test_a_failed_start_leaves_the_backend_usable(cage, tmp_path):
    with Sandbox(cage) as sandbox:
        for _ in range(3):
            with pytest.raises(WorkspaceError, match="absent"):
                sandbox.run(sh(":", tmp_path, cwd="absent"))
        sandbox.run(sh(":", tmp_path))
        assert sandbox.wait().status == Exited(0)


def test_read_only_and_foreign_files_are_as_in_a_copy(cage, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("folder/file", "foreign"):
        (tmp_path / name).write_text("old\n")
    (tmp_path / "folder/file").chmod(0o444)
    (tmp_path / "folder").chmod(0o555)
    if os.geteuid() == 0:
        for name in ("folder", "foreign"):
            os.chown(tmp_path / name, 1234, 1234)
    script = "set -e; chmod u+w folder/file; echo new | tee -a folder/file foreign folder/made; cat foreign"
    assert run(cage, sh(script, tmp_path)).stdout.data == b"new\nold\nnew\n"


def test_a_big_view_is_fresh_each_time(cage, tmp_path):
    for number in range(100):
        (tmp_path / f"d{number % 5}").mkdir(exist_ok=True)
        (tmp_path / f"d{number % 5}/f{number}").write_text(f"{number:03}")
    describe = """
import os
for top, folders, files in sorted(os.walk(".")):
    print(top, os.stat(top).st_mode, sorted(folders))
    print([(name, open(f"{top}/{name}").read(), os.stat(f"{top}/{name}").st_mode) for name in sorted(files)])
"""
    vandalise = """
import mmap, os, shutil
before = os.stat("d0/f0"); open("d0/f0", "r+").write("bad")
os.utime("d0/f0", ns=(before.st_atime_ns, before.st_mtime_ns))
mapped = mmap.mmap(os.open("d0/f5", os.O_RDWR), 3); mapped[0]; mapped[:] = b"bad"
shutil.rmtree("d1"); os.symlink("/", "d1"); os.chmod("d2", 0); os.chmod("d3/f3", 0o777)
os.rename("d4/f4", "d4/f9"); os.mkdir(".git"); os.mkfifo("fifo"); os.chmod(".", 0o500)
"""
    first = run(cage, python(describe, tmp_path)).stdout.data
    assert run(cage, python(vandalise, tmp_path, files={"d3/f8": b"laid"})).status == Exited(0)
    assert run(cage, python(describe, tmp_path)).stdout.data == first
    (tmp_path / "d0/f0").write_text("edited")
    assert eventually(lambda: run(cage, sh("cat d0/f0", tmp_path)).stdout.data == b"edited")


def test_a_repository_made_between_runs_is_hidden(cage, tmp_path):
    (tmp_path / "sub").mkdir()
    run(cage, sh(":", tmp_path))
    (tmp_path / "sub/.git").mkdir()
    assert run(cage, sh("ls -A sub", tmp_path)).stdout.data == b""


@pytest.mark.parametrize("fault", ["old-kernel", "no-overlay"])
def test_the_namespaces_tier_falls_back_to_the_disk(tmp_path, monkeypatch, fault):
    from nyx_orch.backends.birdcage.staging import layers, stager

    (tmp_path / "file").write_text("old\n")
    if fault == "old-kernel":
        monkeypatch.setattr(stager, "_tmpfs_has_user_attributes", lambda: False)
    else:
        unfit = layers._Patch(None, None, None, ["/proc"])
        monkeypatch.setattr(layers.Layers, "_current", lambda *_: unfit)
    with opened("namespaces") as backend:
        outcome = run(backend, sh("echo new >> file", tmp_path, capture_files=("file",)))
        flood = run(backend, sh("head -c 3000000 /dev/zero > file", tmp_path, disk=1000000))
    assert outcome.captured["file"].content.data == b"old\nnew\n"
    assert flood.limits_reached == ("disk",)


@pytest.mark.parametrize("victim", ["server", "supervisor"])
@pytest.mark.parametrize("tier", TIERS)
def test_a_helpers_death_ends_the_run_and_is_recovered_from(tier, victim, tmp_path):
    mark = secrets.token_hex(8)
    with opened(tier) as backend, Sandbox(backend) as sandbox:
        sandbox.run(sh("setsid sh -c 'sleep 99; :' $1 & wait", tmp_path, mark))
        assert eventually(lambda: len(carrying(mark)) >= 2)
        os.kill(backend.supervisors.server_pid if victim == "server" else sandbox.pid, signal.SIGKILL)
        with pytest.raises(SandboxIOError):
            sandbox.wait()
        assert eventually(lambda: not carrying(mark), within=10)
        assert run(backend, sh(":", tmp_path)).status == Exited(0)


def test_runs_leak_no_descriptor(cage, tmp_path):
    def descriptors_after(runs):
        for _ in range(runs):
            with Sandbox(cage) as sandbox:
                sandbox.run(sh("touch file", tmp_path, reach_ports=(1234,)))
                supervisor = sandbox.pid
                sandbox.wait()
        time.sleep(0.2)
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in ("self", supervisor)]

    before = descriptors_after(6)
    assert all(now - then < 10 for now, then in zip(descriptors_after(60), before, strict=True))


def test_the_probe_rejects_a_backend_that_confines_nothing():
    with opened("process") as backend, pytest.raises(BackendUnavailable, match="outside its view"):
        prove_confinement(backend)


@pytest.mark.parametrize("tier", TIERS)
def test_a_tier_can_be_pinned(tier, monkeypatch):
    monkeypatch.setenv(TIER_VARIABLE, tier)
    with opened(tier), opened("birdcage") as backend:
        assert backend.isolation.startswith(f"{tier} tier")


def test_a_misspelt_tier_is_an_error(monkeypatch):
    monkeypatch.setenv(TIER_VARIABLE, "namespace")
    with pytest.raises(ConfigError, match="namespaces or landlock"):
        open_backend(Needs())


def test_the_first_tier_that_works_is_chosen(monkeypatch):
    from nyx_orch.backends.birdcage.linux import open_tier

    monkeypatch.delenv(TIER_VARIABLE, raising=False)
    try:
        open_tier("namespaces").close()
        expected = "namespaces"
    except SandboxError:
        expected = "landlock"
    with opened("birdcage") as backend:
        assert backend.isolation.startswith(expected)
