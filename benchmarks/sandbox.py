"""What birdcage costs, beside plain `subprocess`, bubblewrap and `docker run`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, Unmeasurable, command, medians
from nyx_orch.backends.birdcage.linux import LinuxBackend, open_tier
from nyx_orch.backends.contract import Backend, Exited, RunOptions
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.sandbox import Sandbox

_SPEC = """
apiVersion: nyx-orch/v1
kind: Harness
name: payloads
expect: not_confirmed
workspace: {workspace}
harness: {{lang: sh, invoke: echo @PAYLOAD}}
payload: {payloads}
control: control
oracle: {{output_contains: never}}
"""


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as name:
        empty = Path(name, "empty")
        empty.mkdir()
        yield from one_run(empty)
        yield from one_more_payload(empty)
        yield from big_workspace(empty)
        yield from leaks(empty)


def one_run(workspace: Path) -> Iterator[Ratio]:
    bubblewrap = _bubblewrap(workspace, "/bin/true")
    with closing(_tier("namespaces")) as namespaces, closing(_tier("landlock")) as landlock:
        ours, second = _true(namespaces, workspace), _true(landlock, workspace)
        # A pause before each run lets the one before finish its cleaning up, which would be charged to it.
        first_tier, second_tier, theirs, plain = medians(
            *(step for one in (ours, second, bubblewrap, command(["/bin/true"])) for step in (_pause, one)),
            rounds=200,
        )[1::2]
        yield Ratio("One sandboxed /bin/true", "bubblewrap", first_tier, theirs, 1.0)
        yield Ratio("The same in the landlock tier", "bubblewrap", second_tier, theirs, 1.0)
        yield Ratio("One sandboxed /bin/true", "plain subprocess", first_tier, plain)
        batch, their_batch = medians(_repeated(ours, 50), _repeated(bubblewrap, 50), rounds=7)
        yield Ratio("50 of them back to back", "bubblewrap", batch, their_batch, 1.0)
        if docker := _docker_run():
            yield Ratio("One sandboxed /bin/true", "docker run", *medians(ours, docker, rounds=7))


def one_more_payload(workspace: Path) -> Iterator[Ratio]:
    more = 200
    few, many, theirs = medians(
        _apply(workspace, 1, "--jobs", "1"),
        _apply(workspace, 1 + more, "--jobs", "1"),
        _repeated(_bubblewrap(workspace, "/bin/sh", "-c", "echo payload"), more),
        rounds=5,
    )
    what = "One more shell payload through `apply --jobs 1`"
    yield Ratio(what, "one more bubblewrap run", (many - few) / more, theirs / more, 1.5)


def big_workspace(empty: Path) -> Iterator[Ratio]:
    big = empty.with_name("big")
    for number in range(20_000):
        folder = big / f"folder-{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file-{number}").write_bytes(bytes(10_000))
    (big / ".git").mkdir()
    os.sync()
    times = medians(_apply(big, 40), _apply(empty, 40), rounds=9)
    yield Ratio("40 payloads in a workspace of 20,000 files and 200 MB", "an empty one", *times, 1.3)


def leaks(workspace: Path) -> Iterator[Ratio]:
    for tier in ("namespaces", "landlock"):
        with closing(_tier(tier)) as backend:
            _repeated(_true(backend, workspace), 2000)()
            before = _holdings(backend)
            _repeated(_true(backend, workspace), 10_000)()
            for unit, after in _holdings(backend).items():
                limit = 1.02 if unit == "KiB" else 1.0
                yield Ratio(f"Held after 10,000 runs ({tier})", "before", after, before[unit], limit, unit)


def _holdings(backend: LinuxBackend) -> dict[str, int]:
    """Of this process, the fork server and all beneath it."""
    time.sleep(0.5)
    listing = subprocess.check_output(["ps", "-e", "-o", "pid=,ppid="], text=True)
    parents = dict(map(int, line.split()) for line in listing.splitlines())
    pids = [backend.supervisors.server_pid]
    for pid in pids:
        pids += (child for child, parent in parents.items() if parent == pid)
    folders = [Path("/proc", str(pid)) for pid in (os.getpid(), *pids)]
    ours = temporary_folder().name
    return {
        "processes": len(folders),
        "descriptors": sum(len(os.listdir(folder / "fd")) for folder in folders),
        "mounts": sum((folder / "mountinfo").read_text().count(ours) for folder in folders),
        "KiB": sum(int((one / "status").read_text().partition("RssAnon:")[2].split()[0]) for one in folders),
    }


def _tier(name: str) -> LinuxBackend:
    try:
        return open_tier(name)
    except SandboxError as error:
        raise Unmeasurable(f"birdcage's {name} tier: {error}") from error


def _true(backend: Backend, workspace: Path) -> Callable[[], None]:
    def run() -> None:
        sandbox = Sandbox(backend)
        sandbox.run(RunOptions(argv=("/bin/true",), workspace=workspace))
        assert sandbox.wait().status == Exited(0)

    return run


def _pause() -> None:
    time.sleep(0.01)


def _repeated(contender: Callable[[], object], times: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(times):
            contender()

    return run


def _apply(workspace: Path, payloads: int, *flags: str) -> Callable[[], object]:
    spec = workspace.with_name(f"{workspace.name}-{payloads}.yaml")
    spec.write_text(_SPEC.format(workspace=workspace.name, payloads=[f"p{n}" for n in range(payloads)]))
    return command([NYX_ORCH, "apply", spec.name, "--backend", "birdcage", *flags], cwd=spec.parent)


def _bubblewrap(workspace: Path, *argv: str) -> Callable[[], object]:
    """The same namespaces, and an overlay of the workspace."""
    program = shutil.which("bwrap")
    if not program or "--tmp-overlay" not in subprocess.check_output([program, "--help"], text=True):
        raise Unmeasurable("it needs bubblewrap 0.11 or later, for overlays")
    options = "--unshare-user --unshare-pid --unshare-net --unshare-ipc --new-session --die-with-parent"
    options += " --clearenv --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp --chdir /view"
    links = [word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}", f"/{name}")]
    return command(
        [program, *options.split(), *links, "--overlay-src", workspace, "--tmp-overlay", "/view", *argv]
    )


def _docker_run() -> Callable[[], object] | None:
    if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
        return None
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.images import python_image

    return command(["docker", "run", "--rm", "--network=none", python_image(), "/bin/true"])
