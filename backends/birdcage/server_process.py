"""Start the fork server's process. It does nothing until it is sent its set-up, and ends with its input."""

import atexit
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ServerProcess = tuple["subprocess.Popen[bytes]", socket.socket]

# Without `site`, the server finds no installed package, so it is told where this one lies.
_BOOT = """
import sys
for name, path in ("nyx_orch", []), ("nyx_orch.backends", sys.argv[1:]):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = path
from nyx_orch.backends.birdcage.supervisor.fork_server import main
main()
"""

_started_ahead: list[ServerProcess] = []


def start_ahead() -> None:
    """Let it load while the caller does, which takes a tenth off a short run."""
    if sys.platform == "linux":
        with suppress(OSError):
            _started_ahead.append(_start())
            atexit.register(_drop_unused)


def take_server() -> ServerProcess:
    return _started_ahead.pop() if _started_ahead else _start()


def _start() -> ServerProcess:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(Path(__file__).parents[1])],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_loader_settings(),
            start_new_session=True,
        )
    return process, ours


def _drop_unused() -> None:
    for process, control in _started_ahead:
        control.close()
        process.wait()


def _loader_settings() -> dict[str, str]:
    """Some builds of Python cannot start without this. The operator's other variables stay here."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
