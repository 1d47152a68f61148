"""The process behind `bounded`. It dies when a job passes a limit, and when its input ends."""

import marshal
import resource
import signal
import sys
import time
from contextlib import suppress
from importlib import import_module, invalidate_caches
from typing import Any


def compile_regex(pattern: str) -> str | None:
    """Why the pattern is wrong, if it is. Counted repeats are unrolled, so even compiling has no bound."""
    import regex

    try:
        regex.compile(pattern, cache_pattern=False)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        return str(error)
    return None


def spans(module: str, language: str, code: str) -> list[object]:
    """The strings and comments in code. Only `site` can find a language's module in an editable install."""
    if module not in sys.modules:
        import_module("site").main()
        invalidate_caches()
    return list(getattr(import_module(module), language).spans(code))


def work(job: str, arguments: tuple[Any, ...], most_output: int) -> object:
    # Siblings go by their bare names: without `site`, an editable install of the package cannot be found.
    match job:
        case "render":
            return import_module("jinja_engine").render(*arguments, most_output)
        case "lookups":
            return import_module("jinja_engine").lookups_in(*arguments)
        case "spans":
            return spans(*arguments)
    return compile_regex(*arguments)


def serve(cpu_seconds: float, memory: int, most_output: int) -> None:
    sys.path[:] = [*marshal.load(sys.stdin.buffer), sys.argv[0].rpartition("/")[0]]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    while True:
        job, arguments = marshal.load(sys.stdin.buffer)
        # CPU time, so that a busy machine does not fail a fair template. The signal is fatal.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        began = time.process_time()
        answer: Any = work(job, arguments, most_output)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(marshal.dumps((answer, time.process_time() - began)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
