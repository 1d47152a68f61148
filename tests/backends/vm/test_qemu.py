"""What is particular to a real guest. The shared suites hold the rest of the contract."""

import json
import shutil
import socket
from contextlib import closing
from pathlib import Path

import pytest

from nyx_orch.backends.contract import MIB, Exited, Limit, Needs, RunOptions
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.backends.vm import qemu
from nyx_orch.backends.vm.backend import VmBackend
from nyx_orch.backends.vm.guest import ROOT
from nyx_orch.backends.vm.launchers.qemu import Qemu
from support.guest import ensure_guest


@pytest.fixture
def run(workspace):
    ensure_guest()
    with closing(qemu.open_backend(Needs())) as backend:
        sandbox = Sandbox(backend)

        def run_script(*argv, **options):
            sandbox.run(RunOptions(argv=argv, workspace=workspace, timeout=180, **options))
            return sandbox.wait()

        yield run_script


SURROUNDINGS = """
import json, os, socket
def denied(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return True
print(json.dumps({
    "root": os.getuid() == 0,
    "descriptors": [name for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")],
    "devices": sorted(os.listdir("/dev")),
    "processes": [name for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()],
    "interfaces": [name for _, name in socket.if_nameindex()],
    "denied": [denied(os.kill, 1, 0), denied(open, "/etc/passwd", "a"), denied(os.chroot, "/")],
}))
"""


def test_the_child_cannot_get_at_the_agent_or_its_channel(run):
    assert json.loads(run("python3", "-c", SURROUNDINGS).stdout.data) == {
        "root": False,
        "descriptors": ["0", "1", "2"],
        "devices": ["fd", "full", "null", "random", "shm", "stderr", "stdin", "stdout", "urandom", "zero"],
        "processes": [],
        "interfaces": ["lo"],
        "denied": [True, True, True],
    }


def test_grants_are_copies_at_their_own_names_or_refusals(run, tmp_path):
    folder, file, absent = tmp_path / "a folder, with: marks", tmp_path / "file", tmp_path / "absent"
    (folder / "inner").mkdir(parents=True)
    (folder / "inner/note").write_text("one ")
    file.write_text("two")
    outcome = run(
        *("sh", "-c", 'cat "$0/inner/note" "$1" && ! touch "$0/new" && ! touch "$1"', str(folder), str(file)),
        allow_read=(folder, folder / "inner", file, absent, Path("/proc"), Path("/usr/share/python3")),
        allow_write=(tmp_path / "out",),
    )
    assert (outcome.status, outcome.stdout.data) == (Exited(0), b"one two")
    refused = {refusal.split(" cannot be ")[0] for refusal in outcome.refusals}
    assert refused == {str(absent), "/proc", "/usr/share/python3", str(tmp_path / "out")}


def test_each_limit_is_held_and_reported(run):
    script = """
        ulimit -n
        python3 -Sc 'b"x" * (200 << 20)'
        head -c 9000000 /dev/zero > big; stat -c %s big
        (while :; do sleep 100 & done)
        exit 0
    """
    outcome = run("sh", "-c", script, memory=64 * MIB, disk=4 * MIB, pids=8, open_files=32)
    open_files, written = map(int, outcome.stdout.data.split())
    assert open_files == 32 and 3 * MIB < written <= 4 * MIB
    assert outcome.limits_reached == (Limit.MEMORY, Limit.PIDS, Limit.DISK)


def test_what_a_child_sends_as_it_exits_still_arrives(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        send = f"s = _socket.socket(); s.connect(('127.0.0.1', {port})); s.sendall(b'bye')"
        run("python3", "-Sc", f"import _socket, os; {send}; os._exit(0)", reach_ports=(port,))
        listener.settimeout(30)
        with listener.accept()[0] as connection:
            assert connection.recv(9) == b"bye"


def test_a_program_that_the_guest_lacks_is_named(run):
    with pytest.raises(SpawnError, match=r"cannot start node: .*vm build --package"):
        run("node")


def test_a_damaged_root_is_an_error_with_the_consoles_last_lines(workspace, tmp_path):
    guest = ensure_guest()
    for name in guest.files.keys() - {ROOT}:
        shutil.copy(guest.folder / name, tmp_path)
    (tmp_path / ROOT).write_bytes(bytes(MIB))
    backend = VmBackend("qemu", Qemu(qemu.find_qemu(), "tcg"), replace(guest, folder=tmp_path), 240)
    with closing(backend), pytest.raises(SpawnError, match=r"(?s)root.img is damaged.*mount.*Kernel panic"):
        Sandbox(backend).run(RunOptions(argv=("true",), workspace=workspace))
