"""The agent's life: greet the host, run its job, and answer it until the VM is stopped."""

from __future__ import annotations

import _socket
import _thread
import marshal
import os
import select
import sys
import time

from nyx_orch.backends import os_errors
from nyx_orch.backends.view import safe_files

from . import filesystem, linux, process, tunnels, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .job import Job

_MAX_JOB = 64 * 1024 * 1024
# Below the host's cap, so that a burst of connections waits in the backlog and none is refused.
_MAX_TUNNELS = tunnels.MAX_TUNNELS // 2
_FLUSH_SECONDS = 5
_SERIAL_PORTS = "/sys/class/virtio-ports"


def main() -> None:
    if wire.CHANNEL_VARIABLE not in os.environ or os.getppid() > 1:
        sys.exit("this is the first process of a guest, and would kill every process of a host")
    os.umask(0o022)
    filesystem.mount_system()
    linux.adopt_orphans()
    # Stay responsive beside a child that takes all it can get.
    os.setpriority(os.PRIO_PROCESS, 0, -20)
    channel = _dial_vsock() if os.environ[wire.CHANNEL_VARIABLE] == "vsock" else _open_serial_port()
    link = wire.Link(lambda size: os.read(channel, size), lambda data: os.write(channel, data), _MAX_JOB)
    link.send(wire.READY)
    try:
        Session(link, marshal.loads(link.receive()[2])).serve()
    except process.NotStarted as error:
        link.send(wire.FAILED, 0, str(error).encode())
        # The host stops the VM once it has read that.
        link.receive()


class Session:
    def __init__(self, link: wire.Link, job: Job) -> None:
        self._link = link
        self._tunnels = tunnels.Tunnels(link, job["listen_ports"], on_host=False)
        refusals = filesystem.assemble(job) + process.set_limits(job)
        any_socket = _socket.socket()
        linux.raise_loopback(any_socket.fileno())
        any_socket.close()
        _socket.sethostname("sandbox")
        self._listeners = {listener.fileno(): listener for listener in map(_listen, job["reach_ports"])}
        for refusal in refusals:
            link.send(wire.REFUSAL, 0, refusal.encode(errors="replace"))
        self._pid, stdout, stderr = process.start(job)
        link.send(wire.STARTED)
        self._streams = {stdout: 1, stderr: 2}
        self._sieves = {pipe: os_errors.Sieve(job["max_output"]) for pipe in self._streams}
        self._code: int | None = None

    def serve(self) -> None:
        woken, wake = os.pipe()
        _spawn(self._wait, wake)
        _spawn(self._watch, woken)
        while True:
            kind, number, body = self._link.receive()
            if kind == wire.KILL:
                process.kill_tree()
            elif kind == wire.READ:
                _spawn(self._send_file, os.fsdecode(body), number)
            else:
                self._tunnels.take(kind, number, body)

    def _wait(self, wake: int) -> None:
        self._code = process.wait_for_tree(self._pid)
        os.close(wake)

    def _watch(self, woken: int) -> None:
        while self._code is None:
            self._attend([woken], patience=0.25)
        # All that the tree wrote or sent before it ended reaches the host first.
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._attend([], patience=0):
            pass
        while any(tunnel.sending for tunnel in self._tunnels.live()) and time.monotonic() < deadline:
            self._attend([], patience=0.01)
        self._link.send(wire.ENDED, 0, wire.ENDING.pack(self._code, *process.limits_reached()))

    def _attend(self, also: list[int], patience: float) -> bool:
        accepting = self._listeners if len(self._tunnels.live()) < _MAX_TUNNELS else {}
        ready, _, _ = select.select([*self._streams, *accepting, *also], [], [], patience)
        for descriptor in ready:
            if descriptor in self._streams:
                self._forward(descriptor)
            elif descriptor in accepting:
                self._accept(accepting[descriptor])
        return bool(ready)

    def _forward(self, pipe: int) -> None:
        chunk = os.read(pipe, wire.CHUNK - os_errors.MOST_AFTER_CUT)
        if not chunk:
            del self._streams[pipe]
        elif kept := self._sieves[pipe].feed(chunk):
            self._link.send(wire.OUTPUT, self._streams[pipe], kept)

    def _accept(self, listener: _socket.socket) -> None:
        near = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        _spawn(self._tunnels.open(listener.getsockname()[1]).carry, near)

    def _send_file(self, path: str, room: int) -> None:
        try:
            file = filesystem.open_evidence(path)
        except safe_files.Unreadable as why:
            self._link.send(wire.FILE_UNREADABLE, 0, os.fsencode(str(why))[: wire.CHUNK])
            return
        if file is None:
            self._link.send(wire.FILE_END)
            return
        while chunk := os.read(file, min(room, wire.CHUNK)):
            room -= len(chunk)
            self._link.send(wire.FILE_DATA, 0, chunk)
        modified = max(-(2**63), min(os.fstat(file).st_mtime_ns, 2**63 - 1))
        os.close(file)
        self._link.send(wire.FILE_END, 0, wire.FILE_TIME.pack(modified))


def _spawn(work: Callable[..., None], *arguments: object) -> None:
    """A thread whose failure ends the agent, and so the guest: the host must not be left waiting."""

    def guarded() -> None:
        try:
            work(*arguments)
        except Exception as error:
            print(f"the agent failed: {error!r}", file=sys.stderr, flush=True)
            os._exit(1)

    _thread.start_new_thread(guarded, ())


def _listen(port: int) -> _socket.socket:
    listener = _socket.socket()
    listener.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    return listener


def _dial_vsock() -> int:
    channel = _socket.socket(_socket.AF_VSOCK)
    channel.connect((_socket.VMADDR_CID_HOST, wire.VSOCK_PORT))
    return channel.detach()


def _open_serial_port() -> int:
    # The port gets its name a moment after its driver loads. The host's deadline bounds the wait.
    while True:
        for port in os.listdir(_SERIAL_PORTS):
            if _port_name(port) == wire.PORT_NAME:
                return os.open(f"/dev/{port}", os.O_RDWR)
        time.sleep(0.005)


def _port_name(port: str) -> str:
    try:
        with open(f"{_SERIAL_PORTS}/{port}/name", "rb") as name:
            return name.read().decode().strip()
    except FileNotFoundError:
        return ""
