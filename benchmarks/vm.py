"""What the agent adds to a boot, and what unusable VM backends add to a chain's start."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.ratios import Ratio, Unmeasurable, command, medians
from nyx_orch.backends.contract import Exited, RunOptions
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.vm.backend import VmBackend
from nyx_orch.backends.vm.guest import KERNEL, ROOT, find_guest
from nyx_orch.backends.vm.job import DEFAULT_MEMORY
from nyx_orch.backends.vm.launchers.qemu import Qemu, drive
from nyx_orch.backends.vm.machine import memory_mib_for
from nyx_orch.backends.vm.qemu import find_qemu

_PROBES = """
import time
from nyx_orch.backends.host import folders
from nyx_orch.backends.contract import Needs
from nyx_orch.backends.selection import Selector
began = time.perf_counter()
Selector(Needs()).probe("firecracker"), Selector(Needs()).probe("libkrun")
print(time.perf_counter() - began)
"""


def measure() -> Iterator[Ratio]:
    ours = statistics.median(
        float(subprocess.check_output([sys.executable, "-c", _PROBES])) for _ in range(15)
    )
    [start] = medians(command([sys.executable, "-c", "pass"]), rounds=15)
    yield Ratio("Probing firecracker and libkrun", "bare Python's start", ours, start, limit=0.25)
    yield _run_to_bare_boot()


def _run_to_bare_boot() -> Ratio:
    try:
        emulator, guest = Qemu(find_qemu(), "tcg"), find_guest()
        guest.require_kernel()
    except BackendUnavailable as lack:
        raise Unmeasurable(f"{lack.reason}: {lack.hint}") from lack
    argv = ("/usr/bin/python3", "-c", "print(6*7)")
    arguments = [*emulator.kernel_arguments(), f'NYX_INIT="{" ".join(argv)}"', "NYX_CHANNEL=none"]
    boot = emulator.boot(guest.folder / KERNEL, guest.initrd, arguments, memory_mib_for(DEFAULT_MEMORY))
    boot += drive("root", guest.folder / ROOT, read_only=True)

    def bare() -> None:
        # Stopped at the answer, as a run is, so that its time holds no shutdown.
        with subprocess.Popen(boot, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as vmm:
            assert vmm.stdout and any(line.strip() == b"42" for line in vmm.stdout)
            vmm.kill()

    with tempfile.TemporaryDirectory() as empty, closing(VmBackend("qemu", emulator, guest, 240)) as backend:
        sandbox = Sandbox(backend)

        def run() -> None:
            sandbox.run(RunOptions(argv=argv, workspace=Path(empty)))
            assert sandbox.wait().status == Exited(0)

        ours, theirs = medians(run, bare, rounds=21)
    return Ratio("A run of `python3` under emulation", "a bare boot that runs it", ours, theirs, limit=1.3)
