"""Find what a run has left, by a marker that only its own processes carry."""

import os
import time
from contextlib import suppress
from pathlib import Path


def carrying(marker):
    """The processes that have this text in their arguments or environment."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(os.fsencode(marker) in (process / part).read_bytes() for part in ("cmdline", "environ")):
                found.append(int(process.name))
    return found


def eventually(condition, within=60):
    deadline = time.monotonic() + within
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
