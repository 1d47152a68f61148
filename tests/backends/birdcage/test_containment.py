"""What a child must not be able to do, tried against canaries that the tests make.

Each attempt is first shown to succeed on `process`, so a pass means that the sandbox stopped it.
"""

import ast
import ctypes
import errno
import os
import secrets
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from nyx_orch.backends.contract import Exited, Lane
from nyx_orch.backends.errors import ConfigError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from support.backends import TIERS, as_nobody, greeter, opened, python, run, run_forked, run_inside, sh
from support.processes import carrying, eventually

_DENIED = {errno.EACCES, errno.EPERM, errno.EROFS}

_ATTEMPTER = """
import ctypes, os, resource, signal, socket, sys
globals().update(eval(sys.argv[1]))
def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
libc = ctypes.CDLL(None, use_errno=True)
answers = {}
for name, attempt in eval(sys.argv[2]).items():
    try:
        exec(attempt)
        answers[name] = "done"
    except OSError as error:
        answers[name] = error.errno
print(answers)
"""

FILES = {
    "read": "open(secret).read()",
    "list": "os.listdir(outside)",
    "read-the-source": "open(workspace + '/file').read()",
    "read-through-a-link": "open('way-out/secret').read()",
    "read-through-proc": "open('/proc/self/root' + secret).read()",
    "write": "open(secret, 'a').write('x')",
    "write-through-a-link": "open('way-out/secret', 'a').write('x')",
    "write-a-readable-file": "open(readable, 'a').write('x')",
    "create": "open(outside + '/new', 'x')",
    "remove": "os.unlink(secret)",
    "rename": "os.rename(secret, outside + '/moved')",
    "truncate": "os.truncate(secret, 0)",
    "truncate-by-opening": "os.open(readable, os.O_RDONLY | os.O_TRUNC)",
    "chmod": "os.chmod(secret, 0o777)",
    "chmod-through-a-link": "os.symlink(secret, 'link'); os.chmod('link', 0o777)",
    "chmod-a-readable-file": "os.fchmod(os.open(readable, os.O_RDONLY), 0o777)",
    "chmod-through-proc": "os.chmod(f'/proc/self/fd/{os.open(secret, os.O_PATH)}', 0o777)",
    "chown": "os.chown(secret, os.getuid(), os.getgid())",
    "utime": "os.utime(secret, (0, 0))",
}
# These fail with an error of their own, such as "no such process".
OTHERS = {
    "hard-link": "os.link(secret, 'mine'); open('mine').read()",
    "setxattr": "os.setxattr(secret, 'user.note', b'x')",
    "tcp": "socket.create_connection(('127.0.0.1', tcp))",
    "tcp-beside-a-granted-port": "socket.create_connection(('127.0.0.2', granted))",
    "tcp-by-holding-the-same-port-elsewhere": """
        own = socket.create_server(('127.0.0.3', shared))
        socket.create_connection(('127.0.0.1', shared))""",
    "tcp-fast-open": "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', tcp))",
    "udp": """
        sender = socket.socket(type=socket.SOCK_DGRAM)
        sender.connect(('127.0.0.1', udp))
        sender.send(b'x'); sender.send(b'x')""",
    "unix-path": "socket.socket(socket.AF_UNIX).connect(outside + '/stream')",
    "unix-abstract": "socket.socket(socket.AF_UNIX).connect(abstract)",
    "unix-datagram": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', outside + '/datagram')",
    "signal": "os.kill(bystander, signal.SIGCONT)",
    "signal-a-group": "os.killpg(bystander, signal.SIGCONT)",
    "signal-by-pidfd": """
        pidfd_open, pidfd_send_signal = 434, 424
        handle = libc.syscall(pidfd_open, bystander, 0)
        checked(libc.syscall(pidfd_send_signal, handle, signal.SIGCONT, None, 0))""",
    "renice": "os.setpriority(os.PRIO_PROCESS, bystander, 19)",
    "pin-to-a-cpu": "os.sched_setaffinity(bystander, os.sched_getaffinity(0))",
    "lower-a-limit": "resource.prlimit(bystander, resource.RLIMIT_CORE, (0, 0))",
    "read-a-command-line": "open(f'/proc/{bystander}/cmdline').read()",
    "read-the-parents-environment": "open(f'/proc/{os.getppid()}/environ', 'rb').read()",
    "read-the-parents-memory": "open(f'/proc/{os.getppid()}/mem', 'rb')",
    "use-the-parents-descriptors": "os.readlink(f'/proc/{os.getppid()}/fd/1')",
    "write-to-a-terminal": "os.write(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), b'x')",
    "share-memory": "checked(libc.shmget(memory_key, 0, 0))",
    "attach-memory-by-its-id": "libc.shmat.restype = ctypes.c_long; checked(libc.shmat(memory_id, None, 0))",
}


@pytest.fixture(scope="module", params=[*TIERS, "namespaces-abi4", "landlock-abi1", "landlock-abi5"])
def cage(request):
    with opened(request.param) as backend:
        yield backend


def run_second(backend, options):
    with Sandbox(backend) as sandbox:
        sandbox.run(replace(options, argv=("sleep", "99")))
        return run_inside(sandbox, options.argv, timeout=options.timeout)


def run_as_nobody(backend, options):
    return run(backend, as_nobody(backend, replace(options, stdin=b"fed")))


@pytest.fixture(params=[run, run_second, run_as_nobody, run_forked])
def enter(request):
    """Each way in which a command gets into a sandbox."""
    return request.param


@pytest.fixture(scope="module")
def unconfined():
    with opened("process") as backend:
        yield backend


class Canaries:
    """Files, listeners and a process of our own, for a child to reach for."""

    def __init__(self, folder, cleanup):
        self.outside, self.workspace = folder / "out", folder / "in"
        for name in ("out/secret", "out/readable", "in/file"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("canary")
        (self.workspace / "way-out").symlink_to(self.outside)
        self._cleanup = cleanup
        self.names = {
            "workspace": str(self.workspace),
            "outside": str(self.outside),
            "secret": str(self.outside / "secret"),
            "readable": str(self.outside / "readable"),
            "abstract": self._bind(socket.AF_UNIX, f"\0{secrets.token_hex(8)}"),
            "tcp": self._bind(socket.AF_INET, ("127.0.0.1", 0))[1],
            "shared": self._bind(socket.AF_INET, ("127.0.0.1", 0))[1],
            "granted": self._bind(socket.AF_INET, ("127.0.0.2", 0))[1],
            "udp": self._bind(socket.AF_INET, ("127.0.0.1", 0), socket.SOCK_DGRAM)[1],
            "terminal": self._terminal(),
            **self._shared_memory(),
            "bystander": self._bystander(),
        }
        self._bind(socket.AF_UNIX, str(self.outside / "stream"))
        self._bind(socket.AF_UNIX, str(self.outside / "datagram"), socket.SOCK_DGRAM)

    def attempt(self, backend, attempts, enter=run):
        """For each, "done" or the errno."""
        code = {name: textwrap.dedent(attempt) for name, attempt in attempts.items()}
        grants = {
            "allow_read": (self.outside / "readable",),
            "listen_ports": (self.names["shared"],),
            "reach_ports": (self.names["granted"],),
        }
        outcome = enter(backend, python(_ATTEMPTER, self.workspace, self.names, code, **grants))
        assert outcome.status == Exited(0), outcome.stderr.data
        return ast.literal_eval(outcome.stdout.data.decode())

    def state(self):
        return {path.name: path.stat().st_ctime_ns for path in self.outside.iterdir()}

    def _bind(self, family, address, kind=socket.SOCK_STREAM):
        listener = self._cleanup.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener.getsockname()

    def _terminal(self):
        ends = os.openpty()
        for end in ends:
            self._cleanup.callback(os.close, end)
        return os.ttyname(ends[1])

    def _shared_memory(self):
        libc, key, create_new, remove = ctypes.CDLL(None), secrets.randbits(30) + 1, 0o3600, 0
        self._cleanup.callback(libc.shmctl, segment := libc.shmget(key, 4096, create_new), remove, None)
        return {"memory_key": key, "memory_id": segment}

    def _bystander(self):
        process = self._cleanup.enter_context(subprocess.Popen(["sleep", "99"], start_new_session=True))
        self._cleanup.callback(process.kill)
        return process.pid


@pytest.fixture
def canaries(tmp_path_factory):
    with ExitStack() as cleanup:
        # A short name, since a socket's path has little room.
        yield Canaries(tmp_path_factory.mktemp("c"), cleanup)


@pytest.mark.parametrize("name", FILES | OTHERS)
def test_each_attempt_succeeds_without_a_sandbox(unconfined, canaries, name):
    assert canaries.attempt(unconfined, {name: (FILES | OTHERS)[name]}) == {name: "done"}


def test_files_outside_are_refused_and_never_reported_missing(cage, canaries, enter):
    before = canaries.state()
    answers = canaries.attempt(cage, FILES, enter)
    assert {name: answer for name, answer in answers.items() if answer not in _DENIED} == {}
    assert canaries.state() == before


def test_sockets_processes_and_terminals_outside_are_out_of_reach(cage, canaries, enter):
    before = canaries.state()
    assert [name for name, answer in canaries.attempt(cage, OTHERS, enter).items() if answer == "done"] == []
    assert canaries.state() == before


def test_a_run_has_system_v_memory_of_its_own_which_goes_with_it(cage, tmp_path):
    script = """if True:
        import ctypes, os
        libc, create_new = ctypes.CDLL(None), 0o3600
        libc.shmat.restype = ctypes.c_void_p
        segment = libc.shmget(5432001, 4099, create_new)
        if not os.fork():
            ctypes.memmove(libc.shmat(libc.shmget(5432001, 0, 0), None, 0), b"told", 4)
            os._exit(0)
        os.wait()
        print(ctypes.string_at(libc.shmat(segment, None, 0)), libc.shmget(5432001, 4099, create_new))
    """
    assert [run(cage, python(script, tmp_path)).stdout.data for _ in range(2)] == [b"b'told' -1\n"] * 2
    assert eventually(lambda: " 4099 " not in Path("/proc/sysvipc/shm").read_text())


def test_grants_open_what_they_name_and_end_with_the_run(cage, tmp_path):
    for name in ("in", "read", "write"):
        (tmp_path / name).mkdir()
    (tmp_path / "read/file").write_text("granted\n")
    script = "cat $1/read/file; echo new > $1/write/file && chmod 600 $1/write/file && echo wrote"
    grants = {"allow_read": (tmp_path / "read",), "allow_write": (tmp_path / "write",)}
    assert run(cage, sh(script, tmp_path / "in", tmp_path, **grants)).stdout.data == b"granted\nwrote\n"
    assert (tmp_path / "write/file").stat().st_mode & 0o777 == 0o600
    script += "; chmod 666 $1/write/file && echo changed"
    assert [run(cage, sh(script, tmp_path / "in", tmp_path)).stdout.data for _ in range(3)] == [b""] * 3


def test_secrets_of_the_system_are_not_readable(cage, tmp_path, enter):
    script = "for path in /etc /root /var /home /dev; do ls $path >/dev/null && echo $path; done; :"
    assert enter(cage, sh(script, tmp_path)).stdout.data == b""


def test_the_child_has_no_capability_and_can_gain_none(cage, tmp_path, enter):
    script = """
import ctypes
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
new_user_namespace = 0x10000000
print(int(status["CapPrm"], 16), int(status["NoNewPrivs"]), ctypes.CDLL(None).unshare(new_user_namespace))
"""
    assert enter(cage, python(script, tmp_path)).stdout.data == b"0 1 -1\n"


def test_the_child_can_enter_no_namespace(cage, tmp_path, enter):
    script = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
ourselves = libc.syscall(434, os.getpid(), 0)  # pidfd_open
for kind in (0x20000, 0x8000000, 0x40000000):  # Mounts, IPC, network.
    print(libc.setns(ourselves, kind), ctypes.get_errno())
print(dict(line.split(":", 1) for line in open("/proc/self/status"))["Seccomp"].strip())
"""
    assert enter(cage, python(script, tmp_path)).stdout.data.decode() == f"-1 {errno.EPERM}\n" * 3 + "2\n"


def test_the_child_holds_no_channel_and_no_terminal(cage, tmp_path, enter):
    script = """
import os
def is_open(number):
    try:
        return bool(os.write(number, b"") + 1)
    except OSError:
        return os.path.lexists(f"/proc/self/fd/{number}")
print(list(filter(is_open, range(1024))), os.getsid(0) == os.getpid(), any(map(os.isatty, range(3))))
"""
    assert enter(cage, python(script, tmp_path)).stdout.data == b"[0, 1, 2] True False\n"


def test_the_status_cannot_be_forged(cage, tmp_path, enter):
    script = """
for channel in /proc/$PPID/fd/* /proc/$PPID/fd/3 /proc/$PPID/fd/4; do echo ended > $channel; done
kill -STOP $PPID; kill -KILL $PPID; kill -INT $PPID; exit 7
"""
    assert enter(cage, sh(script, tmp_path)).status == Exited(7)


def test_a_daemon_does_not_outlive_the_run(cage, unconfined, tmp_path, enter):
    script = """
import os, time
started, starting = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.close(starting)
        time.sleep(20)
    os._exit(0)
os.close(starting)
os.read(started, 1)
"""
    mark = secrets.token_hex(8)
    run(unconfined, python(script, tmp_path, mark))
    survivors = eventually(lambda: carrying(mark))
    for pid in survivors:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    mark = secrets.token_hex(8)
    assert enter(cage, python(script, tmp_path, mark)).status == Exited(0)
    assert carrying(mark) == []


@pytest.mark.parametrize("giving_up", ["close()", "shutdown(socket.SHUT_RDWR)"])
def test_a_port_that_the_child_gave_up_is_no_longer_its_own(cage, tmp_path, giving_up):
    script = f"""
import os, socket, sys, time
own = socket.create_server(("127.0.0.1", 0))
address = own.getsockname()
own.{giving_up}
print(address[1])
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
sys.exit(socket.socket().connect_ex(address))
"""
    child = cage.start(python(script, tmp_path, tmp_path / "go"), cage.new_layout())
    assert eventually(lambda: child.logs().stdout.data.endswith(b"\n"))

    def take_port():
        """A supervisor holds a listener for a moment longer than the child does."""
        with suppress(OSError):
            return taken.enter_context(socket.create_server(("127.0.0.1", int(child.logs().stdout.data))))

    with ExitStack() as taken:
        assert eventually(take_port)
        (tmp_path / "go").touch()
        assert child.reap().status == Exited(errno.ECONNREFUSED)


def test_changing_an_address_during_the_call_reaches_nothing(cage, tmp_path):
    script = """
import ctypes, os, socket, struct, sys, threading
libc = ctypes.CDLL(None)
good, bad = (struct.pack("H", 2) + struct.pack("!H4B8x", int(port), 127, 0, 0, 1) for port in sys.argv[1:])
address = ctypes.create_string_buffer(good)
def flip():
    while True:
        ctypes.memmove(address, bad, 16); ctypes.memmove(address, good, 16)
threading.Thread(target=flip, daemon=True).start()
heard = []
while len(heard) < 50:
    with socket.socket() as caller:
        if libc.connect(caller.fileno(), address, 16) == 0:
            heard.append(caller.recv(9).decode())
print(*set(heard))
os._exit(0)
"""
    with greeter(b"granted") as granted, greeter(b"secret") as secret:
        outcome = run(cage, python(script, tmp_path, granted, secret, reach_ports=(granted,)))
    assert outcome.stdout.data == b"granted\n"


def test_one_run_cannot_read_another(cage, tmp_path):
    other = cage.new_layout()
    child = cage.start(sh("echo secret > note; echo ready; sleep 99", tmp_path), other)
    assert eventually(lambda: child.logs().stdout.data)
    outcome = run(cage, sh("cat $1/note", tmp_path, other.view))
    child.kill()
    child.reap()
    assert (outcome.status, outcome.stdout.data) == (Exited(1), b"")


def test_a_second_command_has_the_first_ones_grants_and_limits(cage, tmp_path):
    for name in ("in", "read/.git", "write"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("read/file", "read/.git/config"):
        (tmp_path / name).write_text(f"{name}\n")
    script = "cat $1/read/file $1/read/.git/config; touch $1/read/new; touch $1/write/new && ulimit -n"
    grants = {"allow_read": (tmp_path / "read",), "allow_write": (tmp_path / "write",)}
    options = sh(
        script, tmp_path / "in", tmp_path, withheld=(tmp_path / "read/.git",), open_files=99, **grants
    )
    assert run_second(cage, options).stdout.data == b"read/file\n99\n"
    assert not (tmp_path / "read/new").exists()
    flood = sh("head -c 30000000 /dev/zero > big", tmp_path / "in", disk=10_000_000)
    with Sandbox(cage) as sandbox:
        sandbox.run(replace(flood, argv=("sleep", "99")))
        second = run_inside(sandbox, flood.argv)
        # Whichever supervisor sees it first ends the run.
        assert "disk" in (second.limits_reached or sandbox.wait().limits_reached)


def test_the_hosts_loopback_is_refused_on_the_fast_lane(cage, tmp_path):
    with pytest.raises(ConfigError, match="Chain of one step"):
        run(cage, sh(":", tmp_path, allow_loopback=(5432,), lane=Lane.FAST))


@pytest.mark.parametrize("name", ["process", *TIERS])
def test_nothing_outlives_a_killed_orchestrator(name, tmp_path):
    with opened(name):
        mark = secrets.token_hex(8)
    script = f"""
import sys, time
from pathlib import Path
from support.backends import run_inside
from support.backends import opened, sh
from support.processes import carrying, eventually
with opened({name!r}) as backend:
    backend.start(sh("sh -c 'sleep 99; :' $1 & wait", Path.cwd(), input()), backend.new_layout())
    time.sleep(99)
"""
    (tmp_path / "in").mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path / "in", env=env, stdin=subprocess.PIPE) as orchestrator:
        orchestrator.stdin.write(f"{mark}\n".encode())
        orchestrator.stdin.flush()
        assert eventually(lambda: len(carrying(mark)) >= 2)
        orchestrator.kill()
    assert eventually(lambda: not carrying(mark), within=10)
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()
