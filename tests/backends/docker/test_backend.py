"""What is particular to containers. The suites in the folder above hold all that backends share."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from nyx_orch.backends.contract import MIB, Exited, Limit, Needs, RunOptions, Signaled
from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.backend import open_backend
from nyx_orch.backends.docker.mounts import grant
from nyx_orch.backends.docker.runtime import SOURCE_VARIABLE
from nyx_orch.backends.errors import BackendUnavailable, ConfigError, SandboxIOError, SpawnError
from nyx_orch.backends.sandbox import Sandbox
from support.images import bare_image, python_image, shell_image

TMPFS_MAGIC, OVERLAY_MAGIC = "1021994", "794c7630"


@pytest.fixture(scope="module")
def backend(engine):
    with closing(open_backend(Needs(image=shell_image()))) as opened:
        yield opened


def run(backend, script, workspace, **options):
    argv = ("sh", "-c", script) if isinstance(script, str) else script
    with Sandbox(backend) as sandbox:
        sandbox.run(RunOptions(argv=argv, workspace=workspace, **options))
        return sandbox.wait()


def words(outcome):
    assert outcome.status == Exited(0), outcome
    return outcome.stdout.data.decode().split()


def test_with_no_image_nothing_heavy_is_imported_or_called():
    script = """if True:
        import sys
        from nyx_orch.backends.contract import Needs
        from nyx_orch.backends.selection import Selector
        print(Selector(Needs()).probe("docker").reason, "python_on_whales" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script], env={"PATH": ""}, text=True)
    assert said == "no image is named False\n"


def test_with_no_engine_it_is_unavailable(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(BackendUnavailable, match="does not answer"):
        open_backend(Needs(image="any"))


@pytest.mark.parametrize("name", ["", "--privileged", "-v=/:/host", "a b", "a\nb", "UPPER", "a:b:c"])
def test_what_is_no_image_name_is_a_config_error(engine, name):
    with pytest.raises(ConfigError, match="not the name of an image"):
        open_backend(Needs(image=name))


def test_a_missing_image_names_the_flag_and_a_failed_pull_names_the_cause(engine):
    with socket.socket() as no_registry:
        no_registry.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{no_registry.getsockname()[1]}/missing:1"
        with pytest.raises(ConfigError, match=f"{name} is not on .* --allow-install"):
            open_backend(Needs(image=name))
        with pytest.raises(ConfigError, match=f"pulling the image {name} failed: .*refused"):
            open_backend(Needs(image=name, allow_install=True))


def test_an_image_needs_no_shell_python_or_c_library(engine, tmp_path):
    with closing(open_backend(Needs(image=bare_image()))) as bare:
        assert words(run(bare, ("busybox", "echo", "hello"), tmp_path)) == ["hello"]
        with pytest.raises(SpawnError, match="cannot start python3"):
            run(bare, ("python3",), tmp_path)


def test_the_agent_can_come_from_an_image(engine, tmp_path, monkeypatch):
    monkeypatch.setenv(SOURCE_VARIABLE, python_image())
    monkeypatch.setenv("NYX_ORCH_CACHE_DIR", str(tmp_path / "cache, of: mine"))
    (tmp_path / "work").mkdir()
    with closing(open_backend(Needs(image=bare_image()))) as bare:
        assert words(run(bare, ("busybox", "echo", "hello"), tmp_path / "work")) == ["hello"]


def test_an_image_gives_its_variables_and_decides_nothing_else(docker, labels, tmp_path):
    base = docker("create", *ownership.label_flags(labels), shell_image())
    changes = [
        'ENTRYPOINT ["echo", "entrypoint"]',
        "ENV FROM_IMAGE=yes PYTHONHOME=/nowhere LD_LIBRARY_PATH=/nowhere",
        "USER 4242",
        "WORKDIR /etc",
        "VOLUME /volume",
    ]
    image = docker("commit", *(f"--change={change}" for change in changes), base)
    with closing(open_backend(Needs(image=image))) as opinionated:
        script = "echo $FROM_IMAGE $PWD; stat -c %u .; id -u; stat -f -c %T /volume"
        found, cwd, owner, user, volume = words(run(opinionated, script, tmp_path))
        assert (found, cwd, user, volume) == ("yes", opinionated.new_layout().view, owner, "tmpfs")


def test_the_container_is_sealed(backend, tmp_path):
    script = """grep -E '^(CapBnd|CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        ls /sys/class/net/*/address; touch /x /.nyx-orch/agent/x 2>&1 | grep -c Read-only"""
    none = "0" * 16
    assert words(run(backend, script, tmp_path)) == [none, none, "1", "2", "/sys/class/net/lo/address", "2"]


def test_the_child_cannot_stop_the_agent_or_speak_for_it(backend, tmp_path):
    script = """for name in KILL STOP INT TERM; do kill -$name 1; done
        for path in fd/1 mem; do (echo x > /proc/1/$path) 2>&1 | grep -c denied; done
        cat /proc/1/environ 2>&1 | grep -c denied"""
    assert words(run(backend, script, tmp_path)) == ["1", "1", "1"]


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 137", Exited(137)), ("exit 125", Exited(125)), ("kill -TERM $$", Signaled(signal.SIGTERM))],
)
def test_the_status_is_the_childs_and_not_the_clients(backend, tmp_path, script, status):
    assert run(backend, script, tmp_path).status == status


def test_each_limit_is_reported(backend, tmp_path):
    script = """dd if=/dev/zero of=big bs=1M count=9; (for n in $(seq 40); do sleep 9 & done)
        exec dd if=/dev/zero of=/dev/null bs=200M count=1"""
    outcome = run(backend, script, tmp_path, memory=32 * MIB, pids=20, disk=4 * MIB)
    assert outcome.status == Signaled(signal.SIGKILL)
    assert set(outcome.limits_reached) == {Limit.MEMORY, Limit.PIDS, Limit.DISK}


def test_filling_memory_with_files_still_gives_an_outcome(backend, tmp_path):
    outcome = run(backend, "exec cat /dev/zero > big", tmp_path, memory=16 * MIB, capture_files=("big",))
    assert (outcome.status, outcome.limits_reached) == (Signaled(signal.SIGKILL), (Limit.MEMORY,))
    assert outcome.captured["big"].content.truncated


def test_granted_paths_keep_their_awkward_names(backend, tmp_path):
    readable, writable = tmp_path / 'a,readonly=false:"b" c', tmp_path / "d,source=e:f"
    for folder in (readable, writable):
        folder.mkdir()
    (readable / "note").write_text("hello")
    argv = ("sh", "-c", 'cp "$1/note" "$2/note" && ! touch "$1/new"', "sh", str(readable), str(writable))
    assert words(run(backend, argv, readable, allow_read=(readable,), allow_write=(writable,))) == []
    assert (writable / "note").read_text() == "hello"
    assert (writable / "note").stat().st_uid == os.getuid()


def test_podman_gets_no_name_that_it_would_read_as_options(tmp_path):
    (folder := tmp_path / "a,source=b").mkdir()
    grants = grant(RunOptions(argv=("true",), workspace=tmp_path, allow_read=(folder,)), podman=True)
    assert grants.mounts == {} and "comma" in grants.refusals[0]


def test_a_grant_that_would_open_the_engine_or_replace_the_container_is_refused(
    backend, tmp_path, monkeypatch
):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/docker.sock").touch()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    paths = (tmp_path / "run", tmp_path.joinpath("/proc"), tmp_path / "missing")
    outcome = run(backend, f"test ! -e {tmp_path}/run", tmp_path, allow_read=paths)
    assert outcome.status == Exited(0)
    assert [refusal.rpartition(": ")[2] for refusal in outcome.refusals] == [
        "it holds the Docker engine's socket, which gives the whole host",
        "the container has its own",
        "it does not exist",
    ]


@pytest.mark.parametrize(("padding", "file_system"), [(0, TMPFS_MAGIC), (300, OVERLAY_MAGIC)])
def test_small_and_large_views_behave_alike(backend, tmp_path, padding, file_system):
    workspace = tmp_path / 'a,b:c"d\\e'
    for path in ("sub/.git/config", "sub/secret", "sub/kept", "old/gone", "in-the-way/file", "moved/file"):
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text("was")
    (workspace / "padding").mkdir()
    for number in range(padding):
        (workspace / f"padding/{number}").touch()
    (tmp_path / "outside").mkdir()
    (workspace / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(workspace / "fifo")
    before = sorted(tmp_path.rglob("*"))

    script = """stat -f -c %t .; mv moved renamed; rm -r old padding; echo more >> sub/kept
        chmod 0 sub/kept; find . ! -type d | sort; chmod 0 sub ."""
    files = {"link/laid": b"1", "in-the-way": b"2"}
    captures = ("sub/kept", "in-the-way", "old/gone")
    outcome = run(backend, script, workspace, hide=("sub/secret",), files=files, capture_files=captures)

    assert words(outcome) == [file_system, "./in-the-way", "./link/laid", "./renamed/file", "./sub/kept"]
    assert [file and file.content.data for file in outcome.captured.values()] == [b"wasmore\n", b"2", None]
    assert sorted(tmp_path.rglob("*")) == before
    assert (workspace / "sub/kept").read_text() == "was"


def test_a_container_removed_from_outside_gives_no_outcome(backend, docker, tmp_path):
    mark = tmp_path / secrets.token_hex(8)
    mark.touch()
    with Sandbox(backend) as sandbox:
        sandbox.run(RunOptions(argv=("sleep", "60"), workspace=tmp_path, allow_read=(mark,)))
        docker("kill", docker("ps", "--quiet", f"--filter=volume={mark}"))
        with pytest.raises(SandboxIOError, match="lost contact"):
            sandbox.wait()


@pytest.mark.parametrize("ending", ["backend.close()", "os.kill(os.getpid(), 9)"])
def test_nothing_outlives_the_orchestrator(docker, tmp_path, ending):
    workspace = tmp_path / "large"
    workspace.mkdir()
    (workspace / "file").write_bytes(bytes(3 * MIB))
    script = f"""if True:
        import os, pathlib
        from nyx_orch.backends.contract import Needs, RunOptions
        from nyx_orch.backends.docker.backend import open_backend
        from nyx_orch.backends.host.folders import temporary_folder
        backend = open_backend(Needs(image="{shell_image()}"))
        options = RunOptions(argv=("sleep", "600"), workspace=pathlib.Path("{workspace}"), timeout=600)
        backend.start(options, backend.new_layout())
        print(temporary_folder(), flush=True)
        input()
        {ending}"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, text=True, **pipes
    ) as orchestrator:
        its_own = f"--filter=label={ownership.OWNER}={orchestrator.stdout.readline().strip()}"

        def left():
            return (
                docker("ps", "--all", "--quiet", its_own).split()
                + docker("volume", "ls", "-q", its_own).split()
            )

        assert len(left()) == 4
        orchestrator.communicate("\n")
    deadline = time.monotonic() + (30 if "kill" in ending else 0)
    while left() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left() == []


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the engine runs in a VM")
def test_a_child_can_be_measured_from_the_host(backend, tmp_path):
    with Sandbox(backend) as sandbox:
        sandbox.run(RunOptions(argv=("sleep", "987"), workspace=tmp_path))
        children = Path(f"/proc/{sandbox.pid}/task/{sandbox.pid}/children").read_text().split()
        assert b"sleep\x00987\x00" in [Path(f"/proc/{child}/cmdline").read_bytes() for child in children]
