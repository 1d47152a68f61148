"""What stands around Firecracker's process, and what is said of it. Nothing here boots."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from nyx_orch.backends.contract import Needs, RunOptions
from nyx_orch.backends.errors import BackendUnavailable, Shortage
from nyx_orch.backends.host import folders
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.vm import firecracker
from nyx_orch.backends.vm.launchers.qemu import Qemu
from nyx_orch.backends.vm.machine import Machine
from support.host import lacking

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Firecracker runs only on Linux")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has a jailer, or capabilities to lose")

NO_GUEST = "firecracker_without_a_guest.py"
NO_CAPABILITIES = ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "NoNewPrivs:", "1"]
SHOW_CAPABILITIES = ("grep", "-E", "^(CapPrm|CapEff|NoNewPrivs)", "/proc/self/status")


@pytest.fixture
def install(paper_guest, program, monkeypatch):
    def install_firecracker(script=NO_GUEST, name="firecracker"):
        path = program(name, script)
        monkeypatch.setenv("NYX_FC_RUNNER", str(path))
        return path

    return install_firecracker


def isolation():
    with closing(firecracker.open_backend(Needs())) as backend:
        return backend.isolation


def why_unavailable():
    with pytest.raises(BackendUnavailable) as lack:
        isolation()
    return lack.value.reason


@as_root
@pytest.mark.parametrize("option", ["nodev", "noexec"])
def test_the_jailer_is_used_however_tmpdir_is_mounted(install, program, tmp_path, option):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        lacking("the right to mount")
    install()
    program("jailer", "jailer.py")
    (tmp_path / "tmp").mkdir()
    script = """if True:
        import json
        from nyx_orch.backends.contract import Needs
        from nyx_orch.backends.vm.firecracker import open_backend
        print(json.dumps([open_backend(Needs()).isolation, open("/proc/self/mounts").read()]))
    """
    mounted = f'mount --make-rshared / && mount -t tmpfs -o {option} tmpfs "$TMPDIR" && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", mounted, "sh", sys.executable, "-c", script]
    said, mounts = json.loads(subprocess.check_output(argv, env=os.environ | {"TMPDIR": tmp_path / "tmp"}))
    assert said.endswith("inside its jailer")
    assert mounts.count(str(tmp_path)) == 1, "the jail's mount was seen outside it"


@as_root
@pytest.mark.parametrize("jailer", [None, "echo no pivot_root here; exit 1"])
def test_firecracker_outside_its_jailer_has_no_capability_and_says_why(install, program, workspace, jailer):
    install()
    if jailer:
        program("jailer", jailer)
    for _ in ("tried", "remembered"):
        with closing(firecracker.open_backend(Needs())) as backend:
            assert "without its jailer, as root with no capabilities" in backend.isolation
            assert ("no pivot_root here" in backend.isolation) == bool(jailer)
            sandbox = Sandbox(backend)
            sandbox.run(RunOptions(argv=SHOW_CAPABILITIES, workspace=workspace))
            assert sandbox.wait().stdout.data.decode().split() == NO_CAPABILITIES


@as_root
def test_qemu_has_none_of_roots_capabilities(paper_guest, program, tmp_path):
    qemu = program("qemu", " ".join(f"'{word}'" for word in SHOW_CAPABILITIES))
    launch = Qemu(qemu, "tcg").prepare(Machine(paper_guest, tmp_path, 256))
    assert subprocess.check_output(launch.argv, text=True).split() == NO_CAPABILITIES


@as_root
def test_when_neither_way_boots_both_causes_are_given(install, program):
    install("echo no vcpu for you; exit 1")
    program("jailer", "echo no pivot_root here; exit 1")
    reason = why_unavailable()
    assert "no pivot_root here" in reason and "no vcpu for you" in reason


@as_root
def test_a_shortage_is_not_remembered_and_is_no_reason_to_leave_the_jail(install, program, tmp_path):
    install()
    full, jailer = tmp_path / "full", program("real", "jailer.py")
    program("jailer", f'[ -e {full} ] || exec {jailer} "$@"; echo No space left on device; seq 5; exit 1')
    full.touch()
    with pytest.raises(Shortage, match="No space left"):
        isolation()
    full.unlink()
    assert isolation().endswith("inside its jailer")


def test_a_trial_is_not_remembered_for_another_tmpdir(install, tmp_path, monkeypatch):
    trials = tmp_path / "trials"
    install(f"printf x >> {trials}; exit 1")
    for name, expected in [("one", "x"), ("one", "x"), ("two", "xx")]:
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
        monkeypatch.setattr(folders, "_temporary", None)
        why_unavailable()
        assert trials.read_text() == expected


def test_harmless_warnings_do_not_bury_why_a_boot_failed(install):
    install("""
        echo Kernel panic - no init found
        case "$*" in *"--level Error"*) ;; *) yes MissingAddressRange | head -40;; esac
        exit 1
    """)
    assert why_unavailable().endswith("Kernel panic - no init found")


def test_no_seccomp_filter_is_claimed_for_a_build_that_may_have_none(install):
    install()
    assert "seccomp" not in isolation()


@as_root
@pytest.mark.parametrize("beside", ["the file", "the first link", "the last link", "both"])
def test_the_jailer_of_a_linked_firecracker_is_found(install, program, tmp_path, monkeypatch, beside):
    real = install(name="firecracker-v1.16.1-x86_64")
    first, last = tmp_path / "local/firecracker", tmp_path / "current/firecracker"
    for link, target in [(first, Path("../current/firecracker")), (last, real)]:
        link.parent.mkdir()
        link.symlink_to(target)
    monkeypatch.setenv("NYX_FC_RUNNER", str(first))
    jailer = program("jailer-v1.16.1-x86_64", "jailer.py")
    if beside == "both":
        program("another", "echo of another release; exit 1").rename(first.with_name("jailer"))
    elif beside != "the file":
        jailer.rename((first if beside == "the first link" else last).with_name("jailer"))
    assert isolation().endswith("inside its jailer")


def test_a_host_that_cannot_tell_who_connects_says_so(install, monkeypatch):
    install()
    monkeypatch.setattr("nyx_orch.backends.host.peers.can_tell", lambda: False)
    assert "other users can reach the run's services" in isolation()
