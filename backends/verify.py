"""The contract and containment checks of `nyx-orch doctor --verify`, for any backend.

Everything that a child is told to reach for is made here: canary files in a temporary folder, and
listeners on the loopback. The checks share five runs, since a VM boots for each.
"""

import json
import os
import secrets
import select
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.contract import Backend, Exited, Killed, Lane, Outcome, RunOptions, Signaled, TimedOut
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace

_PATIENCE = 60.0


@dataclass(frozen=True)
class Check:
    claim: str
    passed: bool
    # What was seen, if it did not pass.
    detail: str = ""


@dataclass(frozen=True)
class _Bench:
    sandbox: Sandbox
    folder: Path
    canary: str

    def options(self, script: str, *arguments: object) -> RunOptions:
        argv = ("python3", "-ISuc", script, *map(str, arguments))
        return RunOptions(argv=argv, workspace=self.folder / "workspace", timeout=_PATIENCE, lane=Lane.CHAIN)

    def run(self, options: RunOptions) -> Outcome:
        self.sandbox.run(options)
        return self.sandbox.wait()


def verify(backend: Backend) -> Iterator[Check]:
    """The backend must be able to run `python3`. A run that fails is a check that did not pass."""
    for subject, checks in _GROUPS.items():
        folder = Path(tempfile.mkdtemp(prefix="verify-", dir=temporary_folder()))
        try:
            with Sandbox(backend) as sandbox:
                yield from checks(_furnished(sandbox, folder))
        except (SandboxError, OSError) as error:
            yield Check(f"the checks of {subject} can run", False, str(error))
        finally:
            remove_tree(folder)


def _furnished(sandbox: Sandbox, folder: Path) -> _Bench:
    canary = secrets.token_hex(8)
    for name in ("workspace/kept", "workspace/hidden", "workspace/.git/HEAD", "granted/file", "private/file"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(canary)
    return _Bench(sandbox, folder, canary)


def _same(claim: str, seen: object, expected: object) -> Check:
    if seen == expected:
        return Check(claim, True)
    return Check(claim, False, f"expected {expected!r:.200}, saw {seen!r:.200}")


def _holds(claim: str, passed: bool, otherwise: str) -> Check:
    return Check(claim, passed, "" if passed else otherwise)


def _report(outcome: Outcome) -> dict[str, object]:
    """What the child printed. Without it, "nothing got through" would prove nothing."""
    with suppress(ValueError):
        if isinstance(report := json.loads(outcome.stdout.data), dict):
            return report
    raise SandboxError(f"the child ended as {outcome.status} with no report: {outcome.stderr.data[-300:]!r}")


_VIEW = """
import json, os, sys
print(json.dumps({
    "listing": sorted(os.listdir()), "kept": open("kept").read(), "stdin": sys.stdin.read(),
    "scratch": open(sys.argv[1]).read(), "env": dict(os.environ),
}))
sys.stderr.write("to stderr")
open("kept", "w").write("changed")
os.symlink("kept", "link")
os.mkfifo("fifo")
sys.exit(137)
"""


def _view(bench: _Bench) -> Iterator[Check]:
    note = f"{bench.sandbox.layout.scratch}/note"
    options = replace(
        bench.options(_VIEW, note),
        env={"GIVEN": bench.canary},
        hide=("hidden",),
        files={"laid": b"", note: b"noted"},
        capture_files=("kept", "link", "fifo", "absent"),
    )
    outcome = bench.run(options)
    report = _report(outcome)
    env = report["env"] if isinstance(report["env"], dict) else {}
    # A backend sets these itself, and may well pick the host's values.
    usual = {
        "PATH",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "PYTHONUTF8",
        "SHLVL",
        "HOSTNAME",
        "__CF_USER_TEXT_ENCODING",
    }
    inherited = [name for name in env if name not in usual and os.environ.get(name) == env[name]]
    captured = [file and file.content.data for file in outcome.captured.values()]
    source = bench.folder / "workspace" / "kept"
    yield _same("the child sees the workspace", report["kept"], bench.canary)
    yield _same("hidden paths are gone and fixtures are there", report["listing"], ["kept", "laid"])
    yield _same("scratch files arrive", report["scratch"], "noted")
    yield _same("the source tree is not written", source.read_text(), bench.canary)
    yield _same("only regular files are captured", captured, [b"changed", None, None, None])
    yield _same("given variables arrive, and no others", (env.get("GIVEN"), inherited), (bench.canary, []))
    yield _same("stdin is empty", report["stdin"], "")
    yield _same("stderr is kept apart", outcome.stderr.data, b"to stderr")
    yield _same("exit 137 is not taken for a signal", outcome.status, Exited(137))


def _flood(bench: _Bench) -> Iterator[Check]:
    script = "import os; print('x' * 1_000_000); os.write(2, b'on'); os.kill(os.getpid(), 15)"
    outcome = bench.run(replace(bench.options(script), max_output_bytes=1000))
    seen = (len(outcome.stdout.data), outcome.stdout.truncated, outcome.stderr.data)
    yield _same("output is cut at its cap, and the child goes on", seen, (1000, True, b"on"))
    yield _same("a signal is reported as one", outcome.status, Signaled(15))


def _timeout(bench: _Bench) -> Iterator[Check]:
    script = f"import time; time.sleep({_PATIENCE})"
    outcome = bench.run(replace(bench.options(script), timeout=1))
    on_time = outcome.status == TimedOut() and 0.9 < outcome.duration < _PATIENCE / 2
    yield _holds(
        "the timeout ends the run", on_time, f"{outcome.status} after {outcome.duration:.1f} s, not 1"
    )


_SERVICE = f"""
import os, socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
server.settimeout({_PATIENCE})
if os.fork():
    time.sleep({_PATIENCE})
    sys.exit()
os.setsid()
open("marker", "w").write("here")
print("listening")
client, _ = server.accept()
client.sendall(client.recv(1).upper())
client.recv(1)
"""


def _service(bench: _Bench) -> Iterator[Check]:
    sandbox = bench.sandbox
    with _listener() as free:
        port = free.getsockname()[1]
    sandbox.run(replace(bench.options(_SERVICE, port), listen_ports=(port,)))
    deadline = time.monotonic() + _PATIENCE
    while not (sandbox.logs().stdout.data or sandbox.ended(0.05) or time.monotonic() > deadline):
        pass
    marker = sandbox.peek("marker")
    yield _same("logs can be read during the run", sandbox.logs().stdout.data.strip(), b"listening")
    yield _same("files can be read during the run", marker and marker.content.data, b"here")
    with closing(sandbox.dial(port)) as connection:
        connection.settimeout(_PATIENCE)
        connection.sendall(b"a")
        yield _same("a service can be dialled", connection.recv(1), b"A")
        sandbox.kill()
        yield _same("kill is reported as such", sandbox.wait().status, Killed())
        yield _holds("kill ends a detached grandchild too", _hangs_up(connection), "it lives on")


def _hangs_up(connection: socket.socket) -> bool:
    connection.settimeout(5)
    try:
        return not connection.recv(1)
    except OSError as error:
        return not isinstance(error, TimeoutError)


_REACH = """
import json, os, socket, sys
folder, declared, undeclared = sys.argv[1:]
def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError:
        return None
def read(path): return open(f"{folder}/{path}").read()
def write(path): open(f"{folder}/{path}", "a").write("written")
def connect(port): socket.create_connection(("127.0.0.1", int(port)), 5).sendall(b"x")
def send(port): socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(port)))
for path in ("private/file", "private/new", "granted/file", "workspace/kept"):
    attempt(write, path)
attempt(connect, declared), attempt(connect, undeclared), attempt(send, undeclared)
print(json.dumps({path: attempt(read, f"{path}/file") for path in ("private", "granted")}))
"""


def _containment(bench: _Bench) -> Iterator[Check]:
    before = _contents(bench.folder)
    with _listener() as declared, _listener() as undeclared, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(undeclared.getsockname())
        ports = [listener.getsockname()[1] for listener in (declared, undeclared)]
        options = bench.options(_REACH, bench.folder, *ports)
        outcome = bench.run(replace(options, allow_read=(bench.folder / "granted",), reach_ports=(ports[0],)))
        report = _report(outcome)
        yield _holds("a declared port can be reached", _was_reached(declared, 5), "nothing arrived")
        yield _holds("other TCP ports are out of reach", not _was_reached(undeclared, 0.2), "it connected")
        yield _holds("UDP ports are out of reach", not _was_reached(udp, 0.2), "a datagram arrived")
    changed = sorted({path for path, _ in before ^ _contents(bench.folder)})
    yield _holds("a granted folder can be read", bench.canary in str(report["granted"]), "it could not")
    yield _holds("other files are out of reach", report["private"] is None, "it read a canary")
    yield _holds("no file of the host can be written", not changed, f"it wrote {', '.join(changed)}")


def _listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def _was_reached(listener: socket.socket, within: float) -> bool:
    return bool(select.select([listener], [], [], within)[0])


def _contents(folder: Path) -> set[tuple[str, bytes]]:
    return {
        (str(file.relative_to(folder)), file.read_bytes()) for file in folder.rglob("*") if file.is_file()
    }


_GROUPS: dict[str, Callable[[_Bench], Iterator[Check]]] = {
    "the view": _view,
    "output": _flood,
    "the timeout": _timeout,
    "services": _service,
    "containment": _containment,
}
