"""Command lines for the small programs that set up a VMM's process before it starts."""

import os
import sys
from pathlib import Path

# With no site-packages, so that it finds this very package however that was installed.
_BOOT = """
import sys
for name, path in (("nyx_orch", []), ("nyx_orch.backends", [sys.argv[1]])):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = path
from nyx_orch.backends.vm.launchers.{module} import {function} as main
main(*sys.argv[2:])
"""


def own_program(module: str, function: str) -> tuple[str, ...]:
    """A command that calls a function of this folder with the arguments that follow."""
    boot = _BOOT.format(module=module, function=function)
    return (sys.executable, "-I", "-S", "-c", boot, str(Path(__file__).parents[2]))


def without_capabilities(*argv: str) -> tuple[str, ...]:
    """The same command, but if root starts it, it gets none of root's capabilities."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return argv
    return (*own_program("root_runner", "run_without_capabilities"), *argv)


def with_devices_in(jail: Path, *argv: str) -> tuple[str, ...]:
    """The same command, but it can open devices and run programs in `jail`, however that is mounted."""
    if sys.platform != "linux" or not os.statvfs(jail).f_flag & (os.ST_NODEV | os.ST_NOEXEC):
        return argv
    return (*own_program("root_runner", "run_with_devices_in"), str(jail), *argv)
