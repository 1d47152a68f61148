"""No isolation: a plain process group, in a copy of the workspace. Last in every fallback order."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from nyx_orch.backends.contract import (
    Backend,
    CapturedFile,
    Child,
    Exited,
    Killed,
    Layout,
    Limit,
    Logs,
    Needs,
    Outcome,
    RunOptions,
    Signaled,
    Status,
    Strength,
    TimedOut,
)
from nyx_orch.backends.errors import SpawnError, StateError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.host.relay import dial_loopback
from nyx_orch.backends.host_command import HostCommand, features, new_layout, resolve, unenforced_limits
from nyx_orch.backends.streams import Capped, drain, drain_rest
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.roots import Roots, make_view

# Each line names the process groups that live. When its input ends, we have died: it ends them.
_GUARDIAN = 'while read -r line; do groups=$line; done; for group in $groups; do kill -9 "-$group"; done'


def open_backend(needs: Needs) -> Backend:
    return ProcessBackend()


class ProcessBackend:
    name = "process"
    strength = Strength.NONE
    isolation = "none: a copy of the workspace and a clean environment; the host's files and network are open"
    private_network = False
    emulated = False

    def __init__(self) -> None:
        self.features = features(can_leave_root=False)
        self._children: set[ProcessChild] = set()
        self._guardian: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def new_layout(self) -> Layout:
        return new_layout()

    def start(self, options: RunOptions, layout: Layout) -> Child:
        launch = self._resolve(options, layout)
        with ExitStack() as cleanup:
            if not options.inside:
                cleanup.callback(remove_tree, Path(layout.view).parent)
            roots = make_view(options, layout, Path(layout.view), Path(layout.scratch))
            cleanup.callback(roots.close)
            with self._lock:
                if self._closed:
                    raise StateError(f"the {self.name} backend is closed")
                process = self._spawn(launch)
                refusals = launch.refusals + unenforced_limits(options, self.name)
                child = ProcessChild(self.name, process, options, layout, refusals, roots, cleanup.pop_all())
                child.on_release(lambda: self._forget(child))
                self._children.add(child)
                self._tell_guardian()
        return child

    def close(self) -> None:
        with self._lock:
            self._closed = True
            children = list(self._children)
        for child in children:
            child.kill()
        for child in children:
            child.release()
        with self._lock:
            if guardian := self._guardian:
                self._guardian = None
                guardian.communicate()

    def _resolve(self, options: RunOptions, layout: Layout) -> HostCommand:
        return resolve(options, layout)

    def _spawn(self, launch: HostCommand) -> subprocess.Popen[bytes]:
        try:
            with tempfile.TemporaryFile(dir=temporary_folder()) as stdin:
                stdin.write(launch.stdin)
                stdin.seek(0)
                return subprocess.Popen(
                    launch.argv,
                    cwd=launch.cwd,
                    env=launch.env,
                    stdin=stdin if launch.stdin else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            raise SpawnError(f"cannot start {launch.argv[0]}: {error.strerror}") from error

    def _forget(self, child: "ProcessChild") -> None:
        with self._lock:
            self._children.discard(child)
            self._tell_guardian()

    def _tell_guardian(self) -> None:
        with suppress(OSError):
            if self._guardian is None and not self._closed:
                self._guardian = subprocess.Popen(
                    ["/bin/sh", "-c", _GUARDIAN],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )
            if self._guardian and self._guardian.stdin:
                self._guardian.stdin.write(f"{' '.join(str(one.pid) for one in self._children)}\n".encode())


class ProcessChild:
    def __init__(
        self,
        backend: str,
        process: subprocess.Popen[bytes],
        options: RunOptions,
        layout: Layout,
        refusals: tuple[str, ...],
        roots: Roots,
        cleanup: ExitStack,
    ) -> None:
        self._backend = backend
        self._process = process
        self._options = options
        self._disk = os.path.dirname(os.path.dirname(layout.view))
        self._limits_reached: tuple[Limit, ...] = ()
        self._refusals = refusals
        self._roots = roots
        self._cleanup = cleanup
        self._streams = Capped(options.max_output_bytes), Capped(options.max_output_bytes)
        self._began = time.monotonic()
        self._duration = 0.0
        self._cut_short: Status | None = None
        self._is_shutting_down = False
        self._released = False
        self._lock = threading.RLock()
        self._ended = threading.Event()
        threading.Thread(target=self._watch, name="child", daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def ended(self, within: float) -> bool:
        return self._ended.wait(min(within, threading.TIMEOUT_MAX))

    def kill(self) -> None:
        self._is_shutting_down = False
        if self._process.returncode is None:
            self._cut_short = Killed()
            self._end_group()

    def terminate(self) -> None:
        if self._process.returncode is None:
            self._is_shutting_down = True
            self._end_group(signal.SIGTERM)

    def logs(self) -> Logs:
        return Logs(*(stream.output for stream in self._streams))

    def was_hindered(self) -> bool:
        with suppress(OSError):
            return bool(self._refusals) or safe_files.is_full(self._disk)
        return True

    def peek(self, path: str) -> CapturedFile | None:
        with self._lock:
            return None if self._released else self._roots.read(path, self._options.max_output_bytes)

    def dial(self, port: int) -> socket.socket:
        if port not in self._options.listen_ports:
            raise ConnectionRefusedError(f"port {port} is not one on which this child listens")
        return dial_loopback(port)

    def reap(self) -> Outcome:
        try:
            self._ended.wait()
            code, logs = self._process.returncode, self.logs()
            with self._lock:
                not_kept = () if self._released else self._roots.keep(self._options)
            return Outcome(
                backend=self._backend,
                status=self._cut_short or (Signaled(-code) if code < 0 else Exited(code)),
                stdout=logs.stdout,
                stderr=logs.stderr,
                duration=self._duration,
                refusals=self._refusals + not_kept,
                limits_reached=self._limits_reached,
                captured={path: self.peek(path) for path in self._options.capture_files},
            )
        finally:
            self.kill()
            self.release()

    def on_release(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    def release(self) -> None:
        self._ended.wait()
        with self._lock:
            self._released = True
            self._cleanup.close()

    def _watch(self) -> None:
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as stdout, self._process.stderr as stderr:
            pipes = dict(zip((stdout.fileno(), stderr.fileno()), self._streams, strict=True))
            exited, exiting = os.pipe()
            threading.Thread(target=self._wait, args=(exiting,), name="child", daemon=True).start()
            if not drain(pipes, exited, self._options.timeout):
                self._cut_short = self._cut_short or TimedOut()
                self._end_group()
                drain(pipes, exited)
            os.close(exited)
            for pipe, stream in pipes.items():
                drain_rest(pipe, stream.feed)
        self._ended.set()

    def _wait(self, exiting: int) -> None:
        self._process.wait()
        self._duration = time.monotonic() - self._began
        with suppress(OSError):
            while self._is_shutting_down:
                os.killpg(self._process.pid, 0)
                time.sleep(0.01)
        self._end_group()
        with suppress(OSError):
            self._limits_reached = (Limit.DISK,) if safe_files.is_full(self._disk) else ()
        os.close(exiting)

    def _end_group(self, number: int = signal.SIGKILL) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
