"""Prove a launcher by booting the guest, and remember the answer.

An open /dev/kvm proves nothing: under some nested hypervisors it makes VMs in which no kernel boots.
"""

import json
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from nyx_orch.backends.contract import MIB, Backend, RunOptions
from nyx_orch.backends.errors import (
    BackendUnavailable,
    SandboxIOError,
    SpawnError,
    WorkspaceError,
    raise_if_shortage,
)
from nyx_orch.backends.host.folders import cache_folder, cache_root, remove_tree, temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.backend import VmBackend
from nyx_orch.backends.vm.guest import Guest, architecture
from nyx_orch.backends.vm.machine import Launcher

# With the hardware's help a guest boots in about a second.
_PROBE_TIMEOUT = 6
_BOOT_TIMEOUT = 60
_EMULATED_BOOT_TIMEOUT = 240
# A failure may have come from a busy moment, and must not keep a host on a weaker backend for good.
_FAILURE_LASTS = 24 * 3600
_ANSWERS = "vm/probes"


def first_that_boots(name: str, launchers: Sequence[Launcher], guest: Guest) -> Backend:
    ext4.find_mke2fs()
    failures: list[str] = []
    try:
        for launcher in launchers:
            if failure := _remembered_failure(name, launcher, guest):
                failures.append(failure)
            else:
                timeout = _EMULATED_BOOT_TIMEOUT if launcher.emulated else _BOOT_TIMEOUT
                return VmBackend(name, launcher, guest, timeout, failures)
    except (WorkspaceError, OSError) as error:
        raise BackendUnavailable(str(error)) from error
    raise BackendUnavailable("; ".join(failures), "fix that, then run `nyx-orch doctor --refresh`")


def forget_answers() -> None:
    remove_tree(cache_root() / _ANSWERS)


def _remembered_failure(name: str, launcher: Launcher, guest: Guest) -> str:
    """Empty if it boots."""
    file = cache_folder(_ANSWERS) / f"{launcher.label.replace(' ', '-')}.json"
    circumstances = _circumstances(launcher, guest)
    with suppress(OSError, ValueError, LookupError, TypeError):
        known = json.loads(file.read_bytes())
        fresh = not known["failure"] or 0 <= time.time() - known["at"] < _FAILURE_LASTS
        if known["circumstances"] == circumstances and fresh:
            return str(known["failure"])
    failure = _boot_failure(name, launcher, guest)
    if failure and guest.damage():
        # The host is not at fault, so there is no falling back: each run fails, and says why.
        return ""
    if not (failure and launcher.emulated):
        with suppress(OSError):
            file.write_text(
                json.dumps({"circumstances": circumstances, "at": time.time(), "failure": failure})
            )
    return failure


def _circumstances(launcher: Launcher, guest: Guest) -> str:
    """All that the answer is known to depend on. When any of it changes, the trial is run again."""
    programs = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in launcher.programs]
    facts = [programs, guest.files, tuple(os.uname()), os.getuid()]
    if not launcher.emulated:
        # An emulator's failure is never kept, and its trial is too slow to repeat for these.
        temporary = temporary_folder().parent
        facts += [str(temporary), os.statvfs(temporary).f_flag, str(guest.folder), sorted(os.getgroups())]
        facts += [os.environ.get(name) for name in ("NYX_ORCH_BOOT_TIMEOUT", "LD_LIBRARY_PATH")]
    return repr(facts)


def _boot_failure(name: str, launcher: Launcher, guest: Guest) -> str:
    nonce = secrets.token_hex(8)
    timeout = _EMULATED_BOOT_TIMEOUT if launcher.emulated else _PROBE_TIMEOUT
    try:
        with (
            tempfile.TemporaryDirectory(dir=temporary_folder()) as empty,
            closing(VmBackend(name, launcher, guest, timeout)) as backend,
        ):
            sandbox = Sandbox(backend)
            argv = ("python3", "-ISc", f"print('{nonce}')")
            sandbox.run(RunOptions(argv=argv, workspace=Path(empty), timeout=timeout, disk=MIB))
            if sandbox.wait().stdout.data.strip() == nonce.encode():
                return ""
            why = "the guest booted, but its python3 does not run"
    except (SpawnError, SandboxIOError) as error:
        raise_if_shortage(str(error))
        first, *console = str(error).splitlines()
        why = " ".join([first, " / ".join(line.strip() for line in console[-3:])]).strip().rstrip(".")
    return f"a trial of {launcher.label} failed{'' if launcher.emulated else _processor_note()}: {why}"


def _processor_note() -> str:
    if sys.platform == "linux" and architecture() == "x86_64":
        with suppress(OSError):
            if not {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
                return " on this processor, which offers neither vmx nor svm"
    return ""
