"""birdcage on macOS: the same policy as a Seatbelt profile, around a plain process group."""

import os
import socket
import subprocess
from pathlib import Path

from nyx_orch.backends.birdcage import policy
from nyx_orch.backends.birdcage.probe import prove_confinement
from nyx_orch.backends.contract import Backend, Exited, Layout, Needs, RunOptions, Strength
from nyx_orch.backends.errors import BackendUnavailable, SandboxError, SpawnError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.host_command import HostCommand, resolve
from nyx_orch.backends.process import ProcessBackend
from nyx_orch.backends.values import replace

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

_BASE = """(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read-data file-write-data (subpath "/dev/fd"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname" "kern.argmax"
  "kern.maxfilesperproc" "kern.usrstack64" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow mach-host*)
(allow ipc-posix-sem)"""
_MACOS_PATHS = (
    "/System/Cryptexes",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library/Apple",
    "/private/var/db/dyld",
    "/private/var/db/timezone",
    "/private/var/select",
)
_MADE_OF = (
    "Seatbelt; stays open: host paths can be seen to exist, a daemon can outlive the run, "
    "other users can reach the run's services"
)
_SELECTED_TOOLS = "/private/var/db/xcode_select_link"


def open_seatbelt(needs: Needs) -> Backend:
    backend = SeatbeltBackend(needs.allow_open_network)
    try:
        prove_confinement(backend)
        _prove_ports(backend)
    except SandboxError as error:
        backend.close()
        raise BackendUnavailable(
            f"Seatbelt: {error}", "run it outside any other sandbox, or use the docker backend"
        ) from error
    return backend


class SeatbeltBackend(ProcessBackend):
    name = "birdcage"
    strength = Strength.OS

    def __init__(self, open_loopback: bool) -> None:
        super().__init__()
        self.open_loopback = open_loopback
        self._system = [*policy.system_paths(), *_MACOS_PATHS, *_xcode()]
        self.isolation = (
            f"{_MADE_OF}, every port of the host's loopback; not offered: limits"
            if open_loopback
            else f"{_MADE_OF}; not offered: limits, a harness's own sockets (see --allow-open-network)"
        )

    def _resolve(self, options: RunOptions, layout: Layout) -> HostCommand:
        launch = resolve(options, layout)
        reach, listen = policy.reachable_ports(options), options.listen_ports
        text, paths = profile(
            readable=[*self._system, *launch.readable],
            writable=[layout.view, layout.scratch, *launch.writable],
            withheld=list(launch.withheld),
            connect=["*"] if self.open_loopback else [str(int(port)) for port in (*reach, *listen)],
            listen=["*"] if self.open_loopback else [str(int(port)) for port in listen],
        )
        definitions = [word for name, path in paths.items() for word in ("-D", f"{name}={path}")]
        return replace(launch, argv=(SANDBOX_EXEC, "-p", text, *definitions, "--", *launch.argv))

    def _spawn(self, launch: HostCommand) -> subprocess.Popen[bytes]:
        """`sandbox-exec` would report a missing program as an exit code, like the child's own."""
        program = launch.argv[launch.argv.index("--") + 1]
        if not os.access(os.path.join(launch.cwd, program), os.X_OK):
            raise SpawnError(f"cannot start {program}: there is no such program")
        return super()._spawn(launch)


def profile(
    readable: list[str], writable: list[str], withheld: list[str], connect: list[str], listen: list[str]
) -> tuple[str, dict[str, str]]:
    """The profile and its parameters. Paths go in as parameters, so none is ever parsed."""
    lines, paths = [_BASE], {}
    for prefix, operations, granted in (
        ("READ", "file-read* file-map-executable", readable),
        ("WRITE", "file-read* file-map-executable file-write*", writable),
    ):
        for index, path in enumerate(granted):
            paths[f"{prefix}_{index}"] = path
            lines.append(f'(allow {operations} (subpath (param "{prefix}_{index}")))')
    # The last rule that matches decides.
    for index, path in enumerate(withheld):
        paths[f"WITHHELD_{index}"] = path
        lines.append(f'(deny file-read* file-write* (subpath (param "WITHHELD_{index}")))')
    lines += [f'(allow file-read* file-write-data (literal "{device}"))' for device in policy.DEVICES]
    lines += [f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in connect]
    lines += [f'(allow network-bind network-inbound (local tcp "localhost:{port}"))' for port in listen]
    return "\n".join(lines), paths


def _xcode() -> list[str]:
    """Apple's /usr/bin/python3 starts the one in Xcode.app where that is selected, or is the default."""
    tools = (
        _SELECTED_TOOLS if os.path.exists(_SELECTED_TOOLS) else "/Applications/Xcode.app/Contents/Developer"
    )
    contents = Path(os.path.realpath(tools)).parent
    if contents.parent.suffix != ".app" or not contents.is_dir():
        return []
    # The second records that the licence was accepted.
    return [str(contents), "/Library/Preferences/com.apple.dt.Xcode.plist"]


def _prove_ports(backend: SeatbeltBackend) -> None:
    empty = Path(temporary_folder(), "probe-ports")
    empty.mkdir(exist_ok=True)
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            dial = RunOptions(argv=("/bin/bash", "-c", f": <> /dev/tcp/127.0.0.1/{port}"), workspace=empty)
            granted, other = (
                backend.start(options, backend.new_layout()).reap().status == Exited(0)
                for options in (replace(dial, reach_ports=(port,)), dial)
            )
    finally:
        remove_tree(empty)
    if not granted:
        raise BackendUnavailable("a trial run could not reach a port that it was granted")
    if other and not backend.open_loopback:
        raise BackendUnavailable("a trial run reached a port that it was not granted")
