"""Backends by name, for the suites that hold them all to the same promises.

`namespaces` and `landlock` are birdcage's tiers. `landlock-abi3` is that tier as it works on a
kernel whose Landlock is that old.
"""

import os
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from nyx_orch.backends import contract
from nyx_orch.backends.contract import Feature, Needs, Preload, RunOptions
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.selection import Selector
from nyx_orch.backends.values import replace
from support.host import lacking

TIERS = ("namespaces", "landlock")
ON_THE_HOST = ("process", *TIERS)
EVERY = (*ON_THE_HOST, "docker", "qemu")


@contextmanager
def opened(name):
    tier, _, abi = name.partition("-abi")
    backend = _open_tier(tier, int(abi or sys.maxsize)) if tier in TIERS else _open_other(name)
    try:
        yield backend
    finally:
        backend.close()


def needs_tier(tier):
    with opened(tier):
        pass


def _open_tier(tier, abi):
    if sys.platform != "linux":
        lacking("Linux")
    from nyx_orch.backends.birdcage.linux import open_tier

    try:
        return open_tier(tier, abi)
    except SandboxError as error:
        return lacking(f"birdcage's {tier} tier: {error}")


def _open_other(name):
    needs = Needs()
    if name == "docker":
        from support.images import python_image

        needs = Needs(image=python_image())
    elif name == "qemu":
        from support.guest import ensure_guest

        ensure_guest()
    found = Selector(needs).probe(name)
    return lacking(f"{name}: {found}") if isinstance(found, SandboxError) else found


def sh(script, workspace, *arguments, **options):
    argv = ("sh", "-c", script, "sh", *map(str, arguments))
    return RunOptions(argv=argv, workspace=workspace, **{"timeout": 120, **options})


def python(script, workspace, *arguments, **options):
    argv = ("python3", "-uc", script, *map(str, arguments))
    return RunOptions(argv=argv, workspace=workspace, **{"timeout": 120, **options})


def run(backend, options):
    with Sandbox(backend) as sandbox:
        sandbox.run(options)
        return sandbox.wait()


def run_inside(sandbox, argv, **options):
    return run(sandbox.interior(), RunOptions(argv=argv, workspace=Path("/"), **options))


def as_nobody(backend, options):
    """Where it can be. The real `nobody` of the landlock tier may not reach root's own Python."""
    if Feature.NOT_ROOT not in backend.features:
        return options
    is_real = os.geteuid() == 0 and not backend.private_network and options.argv[0] == "python3"
    return replace(
        options, not_root=True, argv=("/usr/bin/python3", *options.argv[1:]) if is_real else options.argv
    )


_FORK_AND_BECOME = """
import os, sys
sys.path.insert(0, sys.argv[1])
if os.path.exists(sys.argv[1] + "/_nyx_fork.py"):
    import _nyx_fork, sitecustomize
    _nyx_fork.serve(lambda: exec(sys.argv[2]), [])
argv = eval(open(sys.argv[1] + "/argv").read())
os.execvp(argv[0], argv)
"""


def run_forked(backend, options, preload="", owner=None):
    """The command takes the place of a fork, where the backend can make one."""
    with Sandbox(backend) as sandbox:
        layout = sandbox.layout
        drivers = Path(contract.__file__).parents[1] / "orchestrator/languages/drivers"
        own = {"_nyx_fork.py": drivers / "python_fork.py", "sitecustomize.py": drivers / "python_site.py"}
        offer = Preload(
            files={f"{layout.scratch}/{name}": path.read_bytes() for name, path in own.items()},
            hide=options.hide,
            cancel=owner or threading.Event(),
        )
        argv = ("python3", "-BS", "-c", _FORK_AND_BECOME, layout.scratch, preload)
        files = {f"{layout.scratch}/argv": ascii(options.argv).encode(), **options.files}
        sandbox.run(replace(options, argv=argv, files=files, preload=offer))
        outcome = sandbox.wait()
    assert outcome.forked == backend.private_network, outcome.cold_because
    return outcome


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def greeter(greeting):
    """A port of the host's loopback that says this to each caller."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as caller:
                        caller.sendall(greeting)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()
