"""Let a sanitizer read its own process's files in /proc, where it looks for its options.

Landlock can grant them only to a run's first process. A later one would miss `ASAN_OPTIONS`.
"""

import os

from nyx_orch.backends.birdcage.syscall_broker.notify import Call

# They tell a process nothing that is not in its own memory.
_OWN_FILES = ("/proc/self/environ", "/proc/self/cmdline", "/proc/self/maps")


def open_own_file(call: Call) -> None:
    if (path := call.text(0 if call.name == "open" else 1)) not in _OWN_FILES:
        # Landlock judges whatever the path is by then.
        call.proceed()
        return
    descriptor = os.open(path.replace("self", str(call.pid)), os.O_RDONLY)
    try:
        # This fails unless the call still waits, so the PID has meant the caller all along.
        call.answer(call.give(descriptor, close_on_exec=False))
    finally:
        os.close(descriptor)
