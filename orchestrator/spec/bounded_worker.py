"""The process behind `bounded`. It dies when a job passes a limit, and when its input ends."""

import marshal
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import Any


def compile_regex(pattern: str) -> str | None:
    """Why the pattern is wrong, if it is. Counted repeats are unrolled, so even compiling has no bound."""
    import regex

    try:
        regex.compile(pattern, cache_pattern=False)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        return str(error)
    return None


def serve(cpu_seconds: float, memory: int, most_output: int) -> None:
    sys.path[:] = [*marshal.load(sys.stdin.buffer), sys.argv[0].rpartition("/")[0]]
    # By its bare name: without `site`, an editable install of the package cannot be found.
    engine: Any = __import__("jinja_engine")
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    while True:
        job, arguments = marshal.load(sys.stdin.buffer)
        # CPU time, so that a busy machine does not fail a fair template. The signal is fatal.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        began = time.process_time()
        answer = engine.render(*arguments, most_output) if job == "render" else compile_regex(*arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(marshal.dumps((answer, time.process_time() - began)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
