"""What every backend promises. A VM boots for each run, so one run serves many tests."""

import json
import os
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from nyx_orch.backends.contract import Exited, Feature, Killed, Lane, Output, RunOptions, Signaled, TimedOut
from nyx_orch.backends.errors import ConfigError, SandboxError, SpawnError, StateError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from support.backends import EVERY, as_nobody, free_port, greeter, opened, python, run, run_inside, sh
from support.processes import carrying, eventually

_TOUR = """
import json, os, shutil, sys
seen = {
    "argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ), "stdin": sys.stdin.read(),
    "encoding": sys.getfilesystemencoding(), "given": open(os.environ["GIVEN"]).read(),
}
os.chdir("..")
seen["tree"] = sorted(os.path.join(top, name)[2:] for top, a, b in os.walk(".") for name in a + b)
seen["link"] = os.readlink("link")
seen["runnable"] = os.access("tool", os.X_OK)
seen["laid"] = [open(name).read() for name in ("replaced", "trap", "new/deep/file")]
for name in ("HOME", "TMPDIR"):
    open(os.path.join(os.environ[name], "note"), "w").close()
open("kept", "a").write(" and changed")
shutil.rmtree("doomed")
os.mkdir("doomed")
seen["remade"] = os.listdir("doomed")
open("made", "wb").write(b"\\0\\xff")
open("big", "w").write("x" * 20000)
open(os.environ["GIVEN"] + ".answer", "w").write("answer")
os.mkfifo("fifo")
os.symlink("sub", "way")
os.makedirs("locked/in")
open("locked/in/file", "w").write("found")
os.chmod("locked/in/file", 0)
os.chmod("locked/in", 0o400)
os.chmod("locked", 0)
print(json.dumps(seen))
sys.stderr.buffer.write(b"\\xfe" * 300000 + b"x: No space left on device" + b"\\xfe" * 300000)
sys.exit(3)
"""

_SERVER = """
import socket, sys
port, *others = map(int, sys.argv[1:])
heard = [socket.create_connection(("127.0.0.1", other)).recv(20) for other in others]
own = socket.create_server(("127.0.0.1", 0))
socket.create_connection(own.getsockname()).sendall(b"own")
heard.append(own.accept()[0].recv(20))
open("heard", "wb").write(b" ".join(heard))
server = socket.create_server(("127.0.0.1", port))
print("listening")
while True:
    with server.accept()[0] as caller:
        caller.sendall(caller.makefile("rb").read().upper())
"""


@pytest.fixture(scope="module", params=EVERY)
def backend(request):
    with opened(request.param) as backend:
        yield backend


@pytest.fixture(scope="module")
def tour(backend, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("a space, a comma: and a colon")
    outside = tmp_path_factory.mktemp("outside") / "canary"
    outside.write_text("canary")
    names = "kept replaced hidden tool doomed/file sub/file sub/.git/config .git/config .nyx-orch/run"
    for name in names.split():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("source")
    (workspace / "tool").chmod(0o755)
    (workspace / "link").symlink_to("kept")
    (workspace / "trap").symlink_to(outside)
    before = _contents(workspace)
    with Sandbox(backend) as sandbox, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPERATOR_SECRET", "secret")
        given = f"{sandbox.layout.scratch}/in/given"
        captures = ("kept", "made", "big", "absent", "link", "fifo", "sub", f"{given}.answer")
        captures += ("way/file", "locked/in/file", "locked/absent", "kept/file")
        options = python(
            _TOUR,
            workspace,
            *("two words", "$HOME", "", "é"),
            cwd="sub",
            env={"GIVEN": given, "ODD": "a=b\n'é'"},
            hide=("hidden", "never-there"),
            files={"replaced": b"one", "trap": b"two", "new/deep/file": b"three", given: b"four"},
            capture_files=captures,
            max_output_bytes=10000,
            allow_read=(workspace / "no-such-grant",),
        )
        sandbox.run(options)
        outcome = sandbox.wait()
        assert outcome.status == Exited(3), outcome.stderr.data
        return SimpleNamespace(
            outcome=outcome,
            seen=json.loads(outcome.stdout.data),
            layout=sandbox.layout,
            logs=sandbox.logs(),
            answer=f"{given}.answer",
            source_is_intact=_contents(workspace) == before and outside.read_text() == "canary",
        )


def _contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_outcome_names_its_backend(backend, tour):
    assert tour.outcome.backend == backend.name
    assert tour.outcome.contained
    assert tour.outcome.duration > 0
    assert tour.outcome.limits_reached == ()


def test_arguments_and_variables_arrive_exactly(tour):
    assert tour.seen["argv"] == ["two words", "$HOME", "", "é"]
    assert tour.seen["env"]["ODD"] == "a=b\n'é'"
    assert tour.seen["cwd"] == f"{tour.layout.view}/sub"


def test_nothing_is_inherited(tour):
    assert "OPERATOR_SECRET" not in tour.seen["env"]
    assert tour.seen["env"]["HOME"] != os.environ.get("HOME")
    assert tour.seen["stdin"] == ""
    assert tour.seen["encoding"] == "utf-8"


def test_the_view_lacks_what_is_hidden_and_has_what_is_laid_in(tour):
    expected = "doomed doomed/file kept link new new/deep new/deep/file replaced sub sub/file tool trap"
    assert tour.seen["tree"] == expected.split()
    assert tour.seen["laid"] == ["one", "two", "three"]
    assert tour.seen["given"] == "four"


def test_the_view_behaves_like_a_copy(tour):
    assert tour.seen["link"] == "kept"
    assert tour.seen["runnable"]
    assert tour.seen["remade"] == []


def test_the_source_is_never_written(tour):
    assert tour.source_is_intact


def test_the_view_goes_with_the_child(tour):
    assert not os.path.lexists(tour.layout.view)


def test_output_is_cut_without_killing(tour):
    assert tour.outcome.stderr == Output(b"\xfe" * 10000, truncated=True, errors_after_cut=("ENOSPC",))
    assert not tour.outcome.stdout.truncated
    assert (tour.logs.stdout, tour.logs.stderr) == (tour.outcome.stdout, tour.outcome.stderr)


def test_only_regular_files_are_captured(tour):
    found = {path: file and file.content for path, file in tour.outcome.captured.items()}
    assert found.pop("way/file").unreadable.startswith("way is a link")
    assert found == {
        "kept": Output(b"source and changed"),
        "made": Output(b"\0\xff"),
        "big": Output(b"x" * 10000, truncated=True),
        tour.answer: Output(b"answer"),
        "locked/in/file": Output(b"found"),
        **dict.fromkeys(("absent", "link", "fifo", "sub", "locked/absent", "kept/file")),
    }


def test_a_path_that_cannot_be_granted_is_a_refusal(tour):
    assert ["no-such-grant" in refusal for refusal in tour.outcome.refusals] == [True]


def test_a_sandbox_is_fresh_each_time_and_tells_an_exit_from_a_signal(backend, tmp_path):
    with Sandbox(backend) as sandbox:
        sandbox.run(sh('touch left "$HOME/left" "$TMPDIR/left"; exit 137', tmp_path))
        assert sandbox.wait().status == Exited(137)
        sandbox.run(sh('ls -A; ls -A "$HOME"; ls -A "$TMPDIR"; kill -9 $$', tmp_path))
        outcome = sandbox.wait()
    assert (outcome.status, outcome.stdout.data) == (Signaled(signal.SIGKILL), b"")


def test_the_timeout_ends_the_whole_tree_while_nobody_waits(backend, tmp_path):
    mark = secrets.token_hex(8)
    with Sandbox(backend) as sandbox:
        sandbox.run(
            sh("trap '' TERM; echo began; sh -c 'sleep 99; :' $1 & wait", tmp_path, mark, timeout=1.5)
        )
        assert eventually(lambda: sandbox.ended(0))
        outcome = sandbox.wait()
    assert (outcome.status, outcome.stdout.data) == (TimedOut(), b"began\n")
    assert 1.4 < outcome.duration < 30
    assert eventually(lambda: not carrying(mark), within=5)


def test_a_grandchild_that_keeps_a_pipe_open_does_not_hold_up_the_end(backend, tmp_path):
    outcome = run(backend, sh("sleep 99 & echo done", tmp_path))
    assert (outcome.status, outcome.stdout.data, outcome.contained) == (Exited(0), b"done\n", False)
    assert outcome.duration < 30


def test_a_child_that_reads_its_own_output_is_still_timed_out(backend, tmp_path):
    script = """
import contextlib, os, time
with contextlib.suppress(OSError):
    own, until = os.open("/proc/self/fd/1", os.O_RDONLY | os.O_NONBLOCK), time.monotonic() + 0.3
    while time.monotonic() < until:
        os.write(1, b"x")
        with contextlib.suppress(BlockingIOError):
            os.read(own, 9)
time.sleep(600)
"""
    with Sandbox(backend) as sandbox:
        sandbox.run(python(script, tmp_path, timeout=1))
        assert sandbox.ended(60)
        assert sandbox.wait().status == TimedOut()


def test_a_live_child_can_be_read_dialled_and_killed(backend, tmp_path):
    port = free_port()
    with greeter(b"service") as service, greeter(b"operator") as operator, Sandbox(backend) as sandbox:
        ports = {"listen_ports": (port,), "reach_ports": (service,), "allow_loopback": (operator,)}
        options = python(_SERVER, tmp_path, port, service, operator, lane=Lane.CHAIN, **ports)
        sandbox.run(options)
        assert eventually(lambda: sandbox.logs().stdout.data or sandbox.ended())
        assert not sandbox.ended(0.05), sandbox.logs().stderr.data
        assert sandbox.peek("heard").content.data == b"service operator own"
        assert sandbox.peek("absent") is None
        with sandbox.dial(port) as connection:
            connection.sendall(b"half closed")
            connection.shutdown(1)
            assert connection.makefile("rb").read() == b"HALF CLOSED"
        with pytest.raises(StateError):
            sandbox.run(options)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(sandbox.wait)
            time.sleep(0.05)
            sandbox.kill()
            sandbox.kill()
            assert waiting.result().status == Killed()
        sandbox.kill()
        assert sandbox.logs().stdout.data == b"listening\n"


def test_children_at_the_same_time_share_nothing_but_reach_the_runs_ports(backend, tmp_path):
    script = """
import os, socket, sys, time
open(sys.argv[1], "w").close()
time.sleep(0.3)
print(*os.listdir(), socket.create_connection(("127.0.0.1", int(sys.argv[2]))).recv(9).decode())
"""
    with greeter(b"hello") as port, ThreadPoolExecutor() as pool:
        both = [python(script, tmp_path, name, port, reach_ports=(port,)) for name in "ab"]
        outcomes = list(pool.map(lambda options: run(backend, options), both))
    assert [outcome.stdout.data for outcome in outcomes] == [b"a hello\n", b"b hello\n"]


def offers(backend, feature, options):
    """Whether the backend has the feature. If not, it must refuse these options by its name."""
    if feature not in backend.features:
        with pytest.raises(ConfigError, match=f"{backend.name} backend cannot {feature}"):
            run(backend, options)
    return feature in backend.features


def test_stdin_arrives_whole_and_need_not_be_read(backend, tmp_path):
    data = bytes(range(256)) * 2000
    options = sh("cat /dev/stdin", tmp_path, stdin=data)
    if offers(backend, Feature.STDIN, options):
        assert run(backend, options).stdout == Output(data)
        assert run(backend, sh("exit 4", tmp_path, stdin=data)).status == Exited(4)


def test_a_child_that_must_not_be_root_is_not_and_owns_its_files(backend, tmp_path):
    (tmp_path / "file").touch()
    script = 'id -u; id -ru; echo more >> file && mkdir "$HOME/db" && stat -c %u file "$HOME/db"'
    options = sh(script, tmp_path, not_root=True)
    if offers(backend, Feature.NOT_ROOT, options):
        ids = run(backend, options).stdout.data.split()
        assert len(ids) == 4 and len(set(ids)) == 1 and b"0" not in ids


_BUILD = """
rm removed; mkdir -p out/locked "$HOME/db"; chmod 700 "$HOME/db"; echo row > "$HOME/db/table"
echo 'echo built' > out/tool; chmod 6750 out/tool; touch -t 200101010000 out/tool out/locked/file
ln -s tool out/link; ln -s "$1" way-out; ln -s "$1" "$HOME/way-out"; mkfifo fifo; touch "$TMPDIR/passing"
chmod 0 out/locked/file out/locked .
"""


def test_a_kept_view_is_where_later_children_start(backend, tmp_path):
    workspace, outside, kept = (tmp_path / name for name in ("in", "outside", "kept"))
    for path in (workspace / "source", workspace / "removed", outside / "canary"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("there\n")
    build = sh(_BUILD, workspace, outside, keep=kept)
    if not offers(backend, Feature.KEEP, build):
        return
    outcome = run(backend, build)
    assert (outcome.status, outcome.refusals) == (Exited(0), ())
    found = {os.path.join(top, name) for top, folders, files in os.walk(kept) for name in folders + files}
    expected = "view view/source view/way-out view/out view/out/tool view/out/link view/out/locked"
    expected += " view/out/locked/file home home/way-out home/db home/db/table"
    assert found == {f"{kept}/{name}" for name in expected.split()}
    assert os.readlink(kept / "view/way-out") == os.readlink(kept / "home/way-out") == str(outside)
    assert (kept / "view/out/tool").stat().st_mode & 0o7777 == 0o750

    script = (
        "cat source; out/link; date -r out/tool +%Y; cd; stat -c %a db; cat db/table; echo new > db/table"
    )
    later = sh(script, kept / "view", home=kept / "home")
    assert [run(backend, later).stdout.data for _ in range(2)] == [b"there\nbuilt\n2001\n700\nrow\n"] * 2


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("for n in 1 2 3; do truncate -s 3M hole$n; done", "limit on disk"),
        ("head -c 3000000 /dev/zero > one; ln one two; ln one three", "limit on disk"),
        ("for n in $(seq 120); do mkdir d; cd d; done", "deep"),
        ('rmdir "$HOME"; ln -s "$1" "$HOME"', "not kept"),
    ],
    ids=["holes", "hard-links", "deep", "home-is-a-link"],
)
def test_a_view_that_cannot_be_kept_whole_is_not_kept(backend, tmp_path, script, why):
    (tmp_path / "in").mkdir()
    options = sh(script, tmp_path / "in", tmp_path / "in", keep=tmp_path / "kept", disk=8_000_000)
    if offers(backend, Feature.KEEP, options):
        assert why in run(backend, options).refusals[-1]
        assert not options.keep.exists()


def test_a_second_command_shares_a_live_childs_view_and_network(backend, tmp_path):
    script = """
import os, socket, sys
caller = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
caller.sendall(sys.stdin.buffer.read() + open("laid", "rb").read())
caller.shutdown(1)
print(open("heard").read(), caller.recv(9).decode(), os.environ["WHOSE"], os.getuid() == 0)
print(socket.create_connection(("127.0.0.1", int(sys.argv[2]))).recv(9).decode())
open("answer", "w").write("second")
"""
    port, not_root = free_port(), Feature.NOT_ROOT in backend.features
    with greeter(b"service") as service, Sandbox(backend) as sandbox:
        first = python(_SERVER, tmp_path, port, listen_ports=(port,), reach_ports=(service,))
        sandbox.run(first := as_nobody(backend, replace(first, env={"WHOSE": "first"})))
        assert eventually(lambda: sandbox.logs().stdout.data)
        argv = (first.argv[0], "-c", script, str(port), str(service))
        if Feature.INSIDE not in backend.features:
            with pytest.raises(ConfigError, match=f"cannot {Feature.INSIDE}"):
                run_inside(sandbox, argv)
            return
        outcome = run_inside(sandbox, argv, stdin=b"a", files={"laid": b"b"})
        assert outcome.stdout.data.decode() == f"own AB first {not not_root}\nservice\n", outcome.stderr
        assert sandbox.peek("answer").content.data == b"second"

        mark = secrets.token_hex(8)
        lingering = ("sh", "-c", "sh -c 'sleep 99; :' $0 & wait", mark)
        assert run_inside(sandbox, lingering, timeout=0.3).status == TimedOut()
        assert eventually(lambda: not carrying(mark), within=5)
        with pytest.raises(SpawnError):
            run_inside(sandbox, ("./no-such-program",))
        assert not sandbox.ended()

        sandbox.kill()
        assert sandbox.wait().status == Killed()
        with pytest.raises(StateError):
            run_inside(sandbox, ("true",))


def test_a_missing_program_is_a_spawn_error(backend, tmp_path):
    with pytest.raises(SpawnError, match="no-such-program"):
        run(backend, RunOptions(argv=("./no-such-program",), workspace=tmp_path))


@pytest.mark.parametrize(
    "wrong",
    [
        {"argv": ()},
        {"argv": ("sh", "\0")},
        {"env": {"A=B": ""}},
        {"cwd": ".."},
        {"files": {"/etc/file": b""}},
        {"capture_files": ("a/../../b",)},
    ],
    ids=str,
)
def test_wrong_options_are_config_errors(backend, tmp_path, wrong):
    with pytest.raises(ConfigError):
        Sandbox(backend).run(RunOptions(**{"argv": ("sh",), "workspace": tmp_path, **wrong}))


def test_a_missing_workspace_is_a_config_error(backend, tmp_path):
    with pytest.raises(ConfigError, match="not a folder"):
        Sandbox(backend).run(sh(":", tmp_path / "absent"))


def test_waiting_for_no_child_is_a_state_error(backend):
    with pytest.raises(StateError):
        Sandbox(backend).wait()


@pytest.mark.parametrize("name", EVERY)
def test_closing_ends_every_child(name, tmp_path):
    mark = secrets.token_hex(8)
    with opened(name) as backend, Sandbox(backend) as sandbox:
        sandbox.run(sh("sleep 99; :", tmp_path, mark))
        backend.close()
        assert eventually(lambda: not carrying(mark), within=5)
        assert not os.path.lexists(sandbox.layout.view)
        with pytest.raises(SandboxError):
            run(backend, sh(":", tmp_path))
