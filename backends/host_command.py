"""What the backends that run the host's own programs have in common."""

import itertools
import os
import re
import sys
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import Feature, Layout, RunOptions
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.host import runtimes
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.view.furnishing import HOME, TMP

# These need nothing beyond their installation.
_PLAIN = re.compile(r"python[\d.]*|node|sh|bash")

_numbers = itertools.count(1)


class HostCommand(Struct, frozen=True):
    """A child's options, resolved against this host."""

    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    stdin: bytes
    # Real paths: the runtimes' roots and the grants that exist.
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    withheld: tuple[str, ...]
    refusals: tuple[str, ...]


def features(can_leave_root: bool) -> frozenset[Feature]:
    stays_root = os.geteuid() == 0 and not can_leave_root
    return frozenset(Feature) - ({Feature.NOT_ROOT} if stays_root else set())


def new_layout() -> Layout:
    box = f"{temporary_folder()}/box-{next(_numbers)}"
    return Layout(view=f"{box}/view", scratch=f"{box}/scratch")


def resolve(options: RunOptions, layout: Layout) -> HostCommand:
    program, *arguments = options.argv
    needed = runtimes.standing_runtimes()
    names, project = options.tools, options.project or options.workspace
    if "/" not in program:
        if not (runtime := runtimes.on_operator_path(program)):
            raise SpawnError(f"cannot start {program}: there is no such program on PATH")
        if runtime not in needed:
            needed.append(runtimes.without_planted_roots(runtime, project))
        if not _PLAIN.fullmatch(program):
            names += (program,)
        program = str(runtime.executable)
    refusals: list[str] = []
    roots = [str(root) for runtime in needed for root in runtime.roots]
    withheld, of_tools = [*map(str, options.withheld)], {}
    if names:
        from nyx_orch.backends.host import tools

        granted = tools.grant(names, project)
        roots += map(str, granted.readable)
        withheld += map(str, granted.withheld)
        of_tools = {name: text.replace("{scratch}", layout.scratch) for name, text in granted.env.items()}
        program = granted.launchers.get(options.argv[0], program)
    # Nothing can be withheld where the operator lets a spec write.
    read_only = (root for root in roots if not any(map(Path(root).is_relative_to, options.allow_write)))
    withheld += (path for root in read_only for path in runtimes.credentials_in(root))
    roots = [root for root in roots if root not in withheld]
    return HostCommand(
        argv=(program, *arguments),
        env={
            "PATH": runtimes.child_path(),
            "HOME": f"{layout.scratch}/{HOME}",
            "TMPDIR": f"{layout.scratch}/{TMP}",
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            # git gives up if it cannot read /etc/gitconfig, which may hold credentials.
            "GIT_CONFIG_NOSYSTEM": "1",
            **of_tools,
            **options.env,
        },
        cwd=os.path.normpath(os.path.join(layout.view, options.cwd)),
        stdin=options.stdin,
        readable=tuple(dict.fromkeys(roots + _existing(options.allow_read, "allow_read", refusals))),
        writable=tuple(_existing(options.allow_write, "allow_write", refusals)),
        withheld=tuple(withheld),
        refusals=tuple(refusals),
    )


def unenforced_limits(options: RunOptions, backend: str) -> tuple[str, ...]:
    asked = [name for name in ("memory", "pids", "open_files", "disk") if getattr(options, name) is not None]
    return tuple(f"the limit on {name} was not set: {backend} cannot enforce it" for name in asked)


def _existing(paths: tuple[Path, ...], option: str, refusals: list[str]) -> list[str]:
    found = []
    for path in paths:
        try:
            found.append(os.path.realpath(path, strict=True))
        except OSError as error:
            refusals.append(f"{option} {path} was not granted: {error.strerror}")
    return found
