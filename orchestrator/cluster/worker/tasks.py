"""On a worker: the functions that Dask calls. They pass requests to a run's `runner` process.

Where a function answers None, that process is gone.
"""

import asyncio
import socket
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

from nyx_orch.orchestrator.cluster.messages import Bundle, Reply, Request, Terms

# By the client's token: the socket to each runner, and the thread that waits for its end.
_runners: dict[str, tuple[socket.socket, threading.Thread]] = {}
# Each call has a connection of its own, so a run's `end` may overtake its `begin`.
_ended: deque[str] = deque(maxlen=1000)
# Plenty, so that a renewal never waits behind workspaces that are being unpacked.
_waiting = ThreadPoolExecutor(256, "nyx-orch")


async def begin(token: str, terms: Terms, lease: float) -> Reply | None:
    """The runner ends by itself once it has had no request for `lease` seconds."""
    if token in _ended:
        return None
    control, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.runner", str(lease)],
            stdin=theirs.fileno(),
            # It has to outlive a signal to the worker's group, to clean up.
            start_new_session=True,
        )

    def reap() -> None:
        with control:
            process.wait()
            del _runners[token]

    _runners[token] = control, (reaper := threading.Thread(target=reap, daemon=True))
    reaper.start()
    return await ask(token, terms)


async def ask(token: str, request: Request) -> Reply | None:
    return await asyncio.wrap_future(_waiting.submit(_ask, token, request))


def run(token: str, bundle: Bundle) -> Reply | None:
    from distributed import secede

    # Only the lane's slots count. If chains could fill the worker's threads, harnesses would starve.
    secede()  # type: ignore[no-untyped-call]
    return _ask(token, bundle)


async def end(token: str) -> None:
    """Stop all its work, and return when it has cleaned up."""
    _ended.append(token)
    with suppress(KeyError, OSError):
        control, reaper = _runners[token]
        control.shutdown(socket.SHUT_WR)
        await asyncio.wrap_future(_waiting.submit(reaper.join))


def _ask(token: str, request: Request) -> Reply | None:
    ours, theirs = socket.socketpair()
    with Connection(ours.detach()) as channel, suppress(KeyError, OSError, EOFError):
        with theirs:
            socket.send_fds(_runners[token][0], [b"."], [theirs.fileno()])
        channel.send(request)
        answer: Reply = channel.recv()
        return answer
    return None
