"""What the supervisor does for a child, and which of its refusals it reports."""

import ast
import shutil
import socket

import pytest

from nyx_orch.backends.contract import Exited
from support.backends import TIERS, opened, python, run, sh
from support.host import lacking


@pytest.fixture(scope="module", params=TIERS)
def cage(request):
    with opened(request.param) as backend:
        yield backend


@pytest.fixture(scope="module")
def landlock():
    with opened("landlock") as backend:
        yield backend


@pytest.fixture
def albums(tmp_path):
    for name in ("albums/holiday/day/photo", "albums/work/plan", "other/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "albums/holiday/link").symlink_to("day")
    (tmp_path / "albums/holiday/.git").mkdir()
    (tmp_path / "albums/holiday/day").chmod(0o750)
    return tmp_path


def test_a_folder_of_the_workspace_can_be_renamed(cage, albums):
    script = """
import os
before = os.stat("albums/holiday/day")
os.rename("albums/holiday/", "escaped")
os.rename("albums", "books", src_dir_fd=os.open(".", os.O_RDONLY))
after = os.stat("escaped/day")
assert (before.st_mode, before.st_mtime_ns) == (after.st_mode, after.st_mtime_ns)
assert open("escaped/link/photo").read() == "albums/holiday/day/photo"
print(sorted(os.path.join(top, name)[2:] for top, a, b in os.walk(".") for name in a + b))
"""
    outcome = run(cage, python(script, albums))
    assert (outcome.status, outcome.denials) == (Exited(0), ()), outcome.stderr.data
    assert ast.literal_eval(outcome.stdout.data.decode()) == [
        *("books", "books/work", "books/work/plan"),
        *("escaped", "escaped/day", "escaped/day/photo", "escaped/link", "other", "other/file"),
    ]
    assert (albums / "albums/holiday/day/photo").exists()


def test_a_rename_either_works_or_is_reported(cage, albums):
    script = "import os; os.chdir('albums/work'); os.rename('../work', '../play'); open('plan')"
    outcome = run(cage, python(script, albums))
    assert outcome.status == Exited(0) or outcome.denials == ("rename of the folder albums/work",)


@pytest.mark.parametrize(
    ("attempt", "reported"),
    [
        ("socket.create_connection(('127.0.0.1', port))", "connect to the host's port {port}"),
        ("socket.create_server(('127.0.0.1', port))", "bind to port {port}"),
        ("socket.socket(type=socket.SOCK_DGRAM)", "a socket other than TCP"),
        ("os.chmod(outside, 0o777)", "of {outside}"),
        ("os.setxattr('.', 'user.note', b'x')", "the extended attribute user.note"),
    ],
)
def test_a_refusal_that_the_code_swallows_is_reported(landlock, albums, attempt, reported):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        names = {"port": listener.getsockname()[1], "outside": str(albums / "other")}
        script = f"import os, socket\nglobals().update({names})\ntry: {attempt}\nexcept OSError: pass"
        outcome = run(landlock, python(script, albums))
    [denial] = outcome.denials
    assert outcome.status == Exited(0) and denial.endswith(reported.format(**names))


ORDINARY = {
    "python3": """python3 -c '
import getpass, http.server, multiprocessing, shutil, socket, subprocess, uuid
server = http.server.HTTPServer(("127.0.0.1", 0), None)
socket.create_connection(("localhost", server.server_port)), socket.getaddrinfo(None, 80)
server.server_close()
assert socket.socket().connect_ex(server.server_address)
getpass.getuser(), uuid.uuid1(), shutil.copytree("albums", "copy"), subprocess.run("true")'""",
    "node": """node -e '
const server = require("http").createServer((_, out) => out.end()).listen(0, () =>
  require("http").get(`http://localhost:${server.address().port}`, () => process.exit(0)))'""",
    "git": "cp -a albums copy && sed -i s/a/b/ other/file && tar c other | tar x -C copy && id && git init",
}


@pytest.mark.parametrize("program", ORDINARY)
def test_ordinary_programs_meet_no_refusal_that_is_reported(cage, albums, program):
    if not shutil.which(program):
        lacking(program)
    outcome = run(cage, sh(ORDINARY[program], albums))
    assert (outcome.status, outcome.denials) == (Exited(0), ()), outcome.stderr.data


def test_accept_behaves_as_the_kernels(cage, tmp_path):
    script = """
import os, signal, socket, struct, threading, time
def raises(kind, call):
    try:
        call()
    except kind:
        return True
server = socket.create_server(("127.0.0.1", 0))
callers = []
threading.Timer(0.1, lambda: callers.append(socket.create_connection(server.getsockname()))).start()
connection, address = server.accept()
assert address == connection.getpeername() and not connection.get_inheritable()
assert os.get_blocking(connection.fileno())

with socket.create_connection(server.getsockname()) as gone:
    gone.sendall(b"sent and left")
assert server.accept()[0].recv(99) == b"sent and left"

signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
signal.setitimer(signal.ITIMER_REAL, 0.1)
assert raises(ZeroDivisionError, server.accept)
server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 50000))
assert raises(BlockingIOError, server.accept)
server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, bytes(16))
server.setblocking(False)
assert raises(BlockingIOError, server.accept)
server.setblocking(True)
threading.Timer(0.1, server.shutdown, [socket.SHUT_RDWR]).start()
assert raises(OSError, server.accept)
"""
    outcome = run(cage, python(script, tmp_path, timeout=60))
    assert outcome.status == Exited(0), outcome.stderr.data.decode()
