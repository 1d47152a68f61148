"""Run what a spec wrote (a template, a regex) in a process that limits can end.

Jinja's sandbox stops a template from reaching Python, but not from asking for `9**9**9` or a
terabyte of padding, and nothing can interrupt those inside this process.
"""

import atexit
import marshal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from nyx_orch.orchestrator.spec import limits

_lock = threading.Lock()
_worker: "subprocess.Popen[bytes] | None" = None
_spent = threading.local()


class OverLimit(Exception):
    """Its text names the limit."""


def call_bounded(job: str, *arguments: Any) -> Any:
    """The answer of one of the jobs in `bounded_worker`."""
    global _worker
    with _lock:
        if _worker is None or _worker.poll() is not None:
            _worker = _start()
        assert _worker.stdin and _worker.stdout
        try:
            _worker.stdin.write(marshal.dumps((job, arguments)))
            _worker.stdin.flush()
            answer, cpu_seconds = marshal.load(_worker.stdout)
        except (EOFError, OSError, ValueError):
            _stop(_worker)
            time, memory = limits.TEMPLATE_CPU_SECONDS, limits.TEMPLATE_MEMORY >> 20
            output = limits.VALUE_BYTES >> 20
            raise OverLimit(
                f"the limit of {time:g}s, {memory} MiB of memory or {output} MiB of output"
            ) from None
    _spent.seconds = worker_cpu_seconds() + cpu_seconds
    return answer


def worker_cpu_seconds() -> float:
    """How long the worker has worked for this thread."""
    return getattr(_spent, "seconds", 0.0)


def _start() -> "subprocess.Popen[bytes]":
    bounds = (limits.TEMPLATE_CPU_SECONDS, limits.TEMPLATE_MEMORY, limits.VALUE_BYTES)
    worker = subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("bounded_worker.py"), *map(str, bounds)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # It has no need of the operator's variables, nor of the terminal's Ctrl-C.
        env={},
        start_new_session=True,
    )
    assert worker.stdin
    worker.stdin.write(marshal.dumps([entry for entry in sys.path if entry]))
    atexit.register(_stop, worker)
    return worker


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    worker.kill()
    with suppress(OSError, ValueError):
        worker.communicate()
