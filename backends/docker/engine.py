"""Every call to the Docker engine: with a deadline, a controlled environment, and a way to cancel.

    engine = find_engine(cancel)     # needs only the client, as `compose config` does
    engine.require_compose()         # these two raise BackendUnavailable, with a hint
    engine.require_server()

    with engine.whales("starting the stack", within=120, compose_files=[file]) as docker:
        docker.compose.up(detach=True, quiet=True)

    engine.ask("listing containers", "ps", "--quiet").split()    # no python-on-whales to import

A failed call raises `EngineError`, which tells what was being done and what the client said, but
never the arguments. Tear down through `engine.uncancellable()`.
"""

import json
import marshal
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.log import log
from nyx_orch.backends.values import replace

if TYPE_CHECKING:
    from python_on_whales import DockerClient

DEFAULT_DEADLINE = 60.0
_PROBE_DEADLINE = 20.0
_CANCEL_POLL = 0.05
# It brought `include`. Before 2.17, all but the last `--env-file` is ignored without a word.
_OLDEST_COMPOSE = (2, 20)
CONTAINER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# What the client needs to find the operator's engine, and to log in to a registry.
_CONNECTION_VARIABLES = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_API_VERSION"),
    *("DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_BUILDKIT", "BUILDX_BUILDER"),
    *("HOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)


class EngineError(SandboxError):
    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class EngineTimeout(EngineError):
    pass


class EngineCancelled(EngineError):
    pass


@dataclass(frozen=True)
class Server:
    version: str
    # As Go spells it: amd64, arm64.
    architecture: str
    # The engine runs as the operator, who is root inside its containers.
    rootless: bool
    podman: bool
    # Changes when it is another engine, or on another kernel.
    identity: str
    # An engine accepts a limit that it cannot enforce, and drops it.
    limits_processes: bool
    limits_memory: bool

    def __str__(self) -> str:
        return f"{'rootless ' * self.rootless}{'Podman' if self.podman else 'Docker'} {self.version}"

    def require_limits(self, *, memory: bool) -> None:
        """Raises `BackendUnavailable` unless it can limit processes, and memory if that is asked."""
        if not self.limits_processes or (memory and not self.limits_memory):
            raise BackendUnavailable(
                f"the engine cannot limit a container's {'memory' if self.limits_processes else 'processes'}",
                "give the engine the `pids` and `memory` cgroup controllers; "
                "a rootless one needs cgroup v2 and systemd for that",
            )


@dataclass(frozen=True)
class Engine:
    """Safe to share between threads."""

    client: str
    environment: Mapping[str, str] = field(repr=False)
    cancel: threading.Event = field(default_factory=threading.Event)
    # The client's own, which go before each command.
    flags: tuple[str, ...] = ()

    def uncancellable(self) -> Self:
        return replace(self, cancel=threading.Event())

    def for_downloads(self) -> Self:
        """With the proxies of the operator's client configuration, which a build may need."""
        return self.with_environment({"DOCKER_CONFIG": str(_operator_configuration())})

    def for_reading(self) -> Self:
        """For `compose config`, which would put any variable into a `${...}`. Reaches no engine."""
        flags = (f"--config={self.environment['DOCKER_CONFIG']}",)
        # A compose file that extends `${PATH}` means the container's, not the operator's.
        return replace(self, environment={"PATH": CONTAINER_PATH}, flags=flags)

    def with_environment(self, variables: Mapping[str, str]) -> Self:
        """The client runs on the host, so no *name* here may be a spec's: think of LD_PRELOAD."""
        return replace(self, environment={**self.environment, **variables})

    def require_server(self) -> Server:
        def ask(command: str, part: str) -> Any:
            arguments = (command, "--format={{json " + part + "}}")
            return json.loads(self.ask("asking the engine", *arguments, within=_PROBE_DEADLINE))

        try:
            server = ask("version", ".Server")
            if server["Os"] != "linux":
                raise BackendUnavailable(
                    f"the Docker engine runs {server['Os']} containers", "switch it to Linux ones"
                )
            info = ask("info", ".")
            return Server(
                version=server["Version"],
                architecture=server["Arch"],
                rootless="name=rootless" in (info.get("SecurityOptions") or ()),
                podman=any(part.get("Name") == "Podman Engine" for part in server.get("Components") or ()),
                identity=f"{info['ID']} {server['Version']} {info['KernelVersion']}",
                limits_processes=info["PidsLimit"],
                limits_memory=info["MemoryLimit"],
            )
        except EngineCancelled:
            raise
        except EngineError as error:
            raise _unreachable(error) from None
        except (ValueError, LookupError, TypeError):
            raise BackendUnavailable(f"{self.client} is not Docker's client", "install Docker") from None

    def require_compose(self) -> None:
        hint = "install Compose {}.{} or later, as `docker compose`".format(*_OLDEST_COMPOSE)
        try:
            said = self.ask("asking for Compose", "compose", "version", within=_PROBE_DEADLINE)
        except EngineCancelled:
            raise
        except EngineError:
            raise BackendUnavailable("the docker client has no compose plugin", hint) from None
        # A build from source may call itself "dev", or 0.0.0.
        found = re.search(r"(\d+)\.(\d+)[.\d]*", said)
        if found and (1, 0) <= (int(found[1]), int(found[2])) < _OLDEST_COMPOSE:
            raise BackendUnavailable(f"Compose {found[0]} is too old", hint)

    def ask(self, doing: str, *arguments: str, within: float = DEFAULT_DEADLINE) -> str:
        """What a call prints, without its last line end."""
        return os.fsdecode(self.run(doing, arguments, within).stdout).removesuffix("\n")

    def tidy(self, *arguments: str, within: float = DEFAULT_DEADLINE) -> None:
        """Remove something, even after a cancel. If that fails, a later sweep finds it by its labels."""
        with suppress(EngineError):
            self.uncancellable().run("cleaning up", arguments, within)

    def run(
        self, doing: str, arguments: Sequence[str], within: float = DEFAULT_DEADLINE, stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        """Call the client and return both its streams. `doing` reads like "pulling redis:7"."""
        deadline = time.monotonic() + within
        self.raise_if_over(doing, within, deadline)
        with tempfile.TemporaryFile(dir=temporary_folder()) as source:
            source.write(stdin)
            source.seek(0)
            client = self.spawn(arguments, source, subprocess.PIPE, subprocess.PIPE)
        with client:
            try:
                while (streams := _streams_if_ended(client)) is None:
                    self.raise_if_over(doing, within, deadline)
            finally:
                kill_client(client)
        if client.returncode:
            raise _failure(doing, streams[1].decode(errors="replace"))
        return subprocess.CompletedProcess(doing, 0, *streams)

    def spawn(
        self,
        arguments: Sequence[str],
        stdin: int | IO[bytes],
        stdout: int | IO[bytes],
        stderr: int | IO[bytes],
    ) -> subprocess.Popen[bytes]:
        """Start a client that streams. The caller keeps its deadline, and ends it with `kill_client`."""
        log.debug("docker %s", " ".join(word if len(word) < 200 else "(long)" for word in arguments))
        try:
            return subprocess.Popen(
                [self.client, *self.flags, *arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=self.environment,
                # Ctrl-C is for the orchestrator, which still needs its clients to tear down.
                start_new_session=True,
            )
        except OSError as error:
            raise EngineError(f"cannot run {self.client}: {error.strerror}") from None

    @contextmanager
    def whales(
        self, doing: str, within: float = DEFAULT_DEADLINE, **options: Any
    ) -> Iterator["DockerClient"]:
        """A python-on-whales client, good inside the block only. `options` go to `DockerClient`.

        The deadline is for the whole block. Calls get an empty stdin. Pass `quiet=True` or
        `stream_logs=True` where a call offers it, or its stderr goes to the terminal and not the error.
        """
        from python_on_whales import DockerClient, DockerException

        deadline = time.monotonic() + within
        self.raise_if_over(doing, within, deadline)
        with self._wrapper(deadline) as wrapper:
            try:
                call = [*wrapper, self.client, *self.flags]
                yield DockerClient(client_call=call, client_type="docker", **options)
            except DockerException as error:
                stderr = error.stderr or ""
            except UnicodeDecodeError as error:
                # python-on-whales decodes the output of a failed call strictly.
                stderr = error.object.decode(errors="replace")
            else:
                return
        self.raise_if_over(doing, within, deadline, stderr)
        raise _failure(doing, stderr) from None

    @contextmanager
    def _wrapper(self, deadline: float) -> Iterator[list[str]]:
        script = str(Path(__file__).with_name("client_wrapper.py"))
        folder = Path(tempfile.mkdtemp(prefix="call-", dir=temporary_folder()))
        (folder / "environment").write_bytes(marshal.dumps(dict(self.environment)))
        os.mkfifo(folder / "lifeline")
        lifeline = os.open(folder / "lifeline", os.O_RDWR)
        done = threading.Event()

        def hold() -> None:
            while not (done.wait(_CANCEL_POLL) or self.cancel.is_set() or time.monotonic() > deadline):
                pass
            os.close(lifeline)

        threading.Thread(target=hold, name="docker-deadline", daemon=True).start()
        try:
            yield [sys.executable, "-I", "-S", script, str(folder)]
        finally:
            done.set()
            remove_tree(folder)

    def raise_if_over(self, doing: str, within: float, deadline: float, stderr: str = "") -> None:
        if self.cancel.is_set():
            raise EngineCancelled(f"{doing} was cancelled", stderr) from None
        if time.monotonic() > deadline:
            raise EngineTimeout(f"{doing} took more than {within:g} s", stderr) from None


def find_engine(cancel: threading.Event | None = None) -> Engine:
    """Calls nothing. Raises `BackendUnavailable` if there is no client."""
    client = shutil.which("docker")
    if client is None:
        raise BackendUnavailable(
            "there is no `docker` on the PATH", "install Docker Engine or Docker Desktop"
        )
    environment = {name: os.environ[name] for name in _CONNECTION_VARIABLES if name in os.environ}
    environment |= {
        "PATH": os.environ.get("PATH", os.defpath),
        "DOCKER_CONFIG": str(_without_proxies(_operator_configuration())),
    }
    return Engine(os.path.abspath(client), environment, cancel or threading.Event())


def kill_client(client: subprocess.Popen[bytes]) -> None:
    """End a client and its plugins, if it still runs."""
    if client.poll() is None:
        with suppress(OSError):
            os.killpg(client.pid, signal.SIGKILL)
        client.wait()


def on_this_host(pid: int, container_id: str) -> int | None:
    """The pid that the engine gave, if it names that container here. An engine in a VM has its own pids."""
    with suppress(OSError):
        if pid and container_id.encode() in Path(f"/proc/{pid}/cgroup").read_bytes():
            return pid
    return None


def last_words(stderr: str, lines: int = 10) -> str:
    """The end of what a client said, less its advice to read `--help`."""
    said = [line.rstrip() for line in stderr.splitlines() if line.strip() and "--help'" not in line]
    return "\n".join(said[-lines:]) or "the docker client gave no reason"


def _operator_configuration() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")).absolute()


def _without_proxies(configuration: Path) -> Path:
    """The client copies its proxy settings, passwords and all, into every container that it creates."""
    try:
        settings = json.loads((configuration / "config.json").read_bytes())
        # The client reads keys in any case.
        kept = {key: value for key, value in settings.items() if key.lower() != "proxies"}
    except (OSError, ValueError, AttributeError):
        return configuration
    if kept == settings:
        return configuration
    copy = Path(tempfile.mkdtemp(prefix="client-", dir=temporary_folder()))
    (copy / "config.json").write_text(json.dumps(kept))
    for entry in configuration.iterdir():
        if entry.name != "config.json":
            (copy / entry.name).symlink_to(entry)
    return copy


def _streams_if_ended(client: subprocess.Popen[bytes]) -> tuple[bytes, bytes] | None:
    try:
        return client.communicate(timeout=_CANCEL_POLL)
    except subprocess.TimeoutExpired:
        return None


def _failure(doing: str, stderr: str) -> EngineError:
    return EngineError(f"{doing} failed: {last_words(stderr)}", stderr)


def _unreachable(error: EngineError) -> BackendUnavailable:
    if "permission denied" in error.stderr.lower():
        return BackendUnavailable(
            "this user may not use the Docker engine", "join the `docker` group, or use rootless Docker"
        )
    cause = last_words(error.stderr, lines=1) if error.stderr else str(error)
    return BackendUnavailable(
        f"the Docker engine does not answer: {cause}", "start it, or check DOCKER_HOST and `docker context`"
    )
