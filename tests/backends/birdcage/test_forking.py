"""Runs that are forked from one warm process. Containment and limits have a forked case of their own."""

import secrets
import threading
from functools import partial

import pytest

from nyx_orch.backends.contract import Exited, Signaled, TimedOut
from support.backends import opened, python, run_forked, sh
from support.processes import carrying, eventually

# Each run first reports what it finds of these, and then leaves one of them.
_LEAVER = """
import ctypes, os, signal, socket, sys
libc = ctypes.CDLL(None)
warm = [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) not in (1, os.getpid())]
def is_taken(port):
    try:
        socket.socket().bind(("127.0.0.1", port))
    except OSError:
        return True
places = (".", os.environ["HOME"], os.environ["TMPDIR"], "/dev/shm")
print([os.listdir(place) for place in places], open("file").read(), len(warm), is_taken(4000), os.nice(0))
print(libc.shmget(7, 0, 0), libc.mq_open(b"/q", 0), os.get_blocking(1), len(os.sched_getaffinity(0)))
try:
    exec(sys.argv[1])
except PermissionError:
    pass
"""
LEFT = {
    "files": "[open(place + '/left', 'w') for place in places[:3]]; open('file', 'w').write('changed')",
    "shared-files": "open('/dev/shm/left', 'w')",
    "a-daemon": "os.fork() or (os.setsid(), signal.pause())",
    "a-port": """
server = socket.create_server(("127.0.0.1", 4000))
client = socket.create_connection(("127.0.0.1", 4000))
server.accept()[0].close()""",
    "a-segment": "libc.shmget(7, 4096, 0o1600)",
    "a-queue": "libc.mq_open(b'/q', os.O_CREAT, 0o600, None)",
    "a-flag": "os.set_blocking(1, False)",
    "a-slower-parent": "os.setpriority(os.PRIO_PROCESS, warm[0], 9)",
    "a-pinned-parent": "os.sched_setaffinity(warm[0], [min(os.sched_getaffinity(0))])",
    "a-signal": "os.kill(warm[0], signal.SIGTERM)",
    "a-woken-parent": "os.kill(warm[0], signal.SIGCONT)",
    "a-dead-parent": "os.kill(warm[0], signal.SIGKILL)",
}


@pytest.fixture(scope="module", params=["namespaces", "namespaces-abi4"])
def cage(request):
    with opened(request.param) as backend:
        yield backend


def test_a_fork_leaves_nothing_to_the_next(cage, tmp_path):
    (tmp_path / "file").write_text("as it was")
    owner = threading.Event()

    def found_by(code):
        outcome = run_forked(cage, python(_LEAVER, tmp_path, code), owner=owner)
        assert outcome.status == Exited(0), outcome.stderr.data
        return outcome.stdout.data

    at_first = found_by("")
    assert at_first.startswith(b"[['file'], [], [], []] as it was 1 None")
    assert {
        name: found for name, code in LEFT.items() if found_by(code) and (found := found_by("")) != at_first
    } == {}


def test_each_way_to_end_is_told_and_costs_no_second_preload(cage, tmp_path):
    fork = partial(
        run_forked, cage, preload="print(os.urandom(8).hex(), flush=True)", owner=threading.Event()
    )
    endings = {"exit 7": Exited(7), "kill -SEGV $$": Signaled(11), "sleep 99 & sleep 99": TimedOut()}
    outcomes = [
        fork(sh(how, tmp_path, timeout=0.3 if "sleep" in how else 99)) for how in (*endings, "exit 7")
    ]
    assert [outcome.status for outcome in outcomes] == [*endings.values(), Exited(7)]
    assert len({outcome.stdout.data for outcome in outcomes}) == 1


def test_a_changed_workspace_is_loaded_again(cage, tmp_path):
    fork = partial(
        run_forked, cage, preload="print(open('file').read(), flush=True)", owner=threading.Event()
    )
    for text in ("old", "new"):
        (tmp_path / "file").write_text(text)
        assert fork(sh(":", tmp_path)).stdout.data == f"{text}\n".encode()


def test_a_preload_that_disobeys_gains_nothing(cage, tmp_path):
    """Its forks skip their own ruleset, and it looks for the layers beneath its view."""
    for name in ("in/hidden", "outside"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("canary")
    preload = "_nyx_fork.LIBC.syscall = lambda *a, real=_nyx_fork.LIBC.syscall: real(*a) if a[3:] else 0"
    script = "cat hidden $1/outside $1/in/hidden; mv ../view ../x; ls .. ../../warm/* ../../warm/*/upper"
    outcome = run_forked(cage, sh(script, tmp_path / "in", tmp_path, hide=("hidden",)), preload)
    assert outcome.stdout.data == b"..:\nscratch\nview\n"


def test_a_warm_process_ends_with_its_backend(tmp_path):
    mark = secrets.token_hex(8)
    with opened("namespaces") as backend:
        run_forked(backend, sh(":", tmp_path), preload=f"# {mark}")
        assert eventually(lambda: carrying(mark))
    assert carrying(mark) == []
