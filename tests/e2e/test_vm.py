import io
import json
import shutil
import tarfile

import pytest
import yaml

from support.command import ROOT, apply, nyx, write
from support.guest import ensure_guest
from support.images import python_image, shell_image

HARNESS = """
    apiVersion: nyx-orch/v1
    kind: Harness
    name: traversal
    expect: confirmed
    files: {public/page: hello, private: {template: "{{ canary }}"}}
    harness: {lang: sh, invoke: cat public/@PAYLOAD}
    payload: ../private
    control: page
    oracle: {output_contains: "{{ canary }}"}
    control_shows: {output_contains: hello}
"""
RUNNERS = pytest.mark.parametrize(
    ("backend", "variable"), [("firecracker", "NYX_FC_RUNNER"), ("libkrun", "NYX_LIBKRUN_RUNNER")]
)


@pytest.fixture
def project(tmp_path):
    write(tmp_path, {"project/spec.yaml": HARNESS})
    return tmp_path / "project"


@pytest.fixture
def elsewhere(tmp_path):
    return {"NYX_ORCH_GUEST": str(tmp_path / "guest"), "NYX_ORCH_CACHE_DIR": str(tmp_path / "cache")}


def test_a_chain_across_two_services_is_proved_fixed_on_qemu(tmp_path):
    ensure_guest()
    spec = shutil.copytree(ROOT / "specs/two-services", tmp_path / "example") / "chain.yaml"
    chain = yaml.safe_load(spec.read_text())
    for service in chain["environment"]["services"].values():
        # Emulation on a busy machine can outlast the default.
        service["ready"] = service.get("ready", {}) | {"within": "3m"}
    # Each repeat of the proof would boot every service again.
    spec.write_text(yaml.safe_dump(chain | {"replay": 0}))
    code, [result] = apply(spec, "--backend", "qemu", cwd=tmp_path, timeout=580)
    assert (code, result["verdict"], result["backend"]["name"]) == (0, "fixed", "qemu"), result["message"]


def test_a_guest_made_from_an_image_confirms_a_harness(project, elsewhere):
    guest = ensure_guest()
    kernel = ("--kernel", guest.folder / "vmlinux", "--initrd", guest.initrd)
    built = nyx("vm", "build", "--image", python_image(), *kernel, cwd=project, env=elsewhere)
    assert built.returncode == 0, built.stderr
    env = elsewhere | {"NYX_ORCH_QEMU_ACCEL": "tcg"}
    code, [result] = apply(".", "--backend", "qemu", "--min-isolation", "vm", cwd=project, env=env)
    assert (code, result["verdict"], result["backend"]["name"]) == (0, "confirmed", "qemu")

    (project.parent / "guest/root.img").unlink()
    code, [result] = apply(".", "--backend", "qemu", cwd=project, env=env)
    assert (code, result["verdict"], result["reason"]) == (3, "errored", "sandbox_failed")
    status = nyx("vm", "status", cwd=project, env=env)
    assert status.returncode == 1 and "root.img cannot be read" in status.stdout


def test_an_image_without_python_is_refused(project, elsewhere):
    ensure_guest()
    done = nyx("vm", "build", "--image", shell_image(), cwd=project, env=elsewhere)
    assert done.returncode == 2 and "needs Python 3.9" in done.stderr


@RUNNERS
def test_a_pinned_vm_that_cannot_run_is_refused(project, backend, variable):
    done = nyx("apply", ".", "--backend", backend, cwd=project, env={variable: "/no/such/runner"})
    assert done.returncode == 2
    assert f"{backend} cannot run here: {variable} names /no/such/runner" in done.stderr


def test_status_describes_the_guest(project):
    guest = ensure_guest()
    assert guest.kernel in nyx("vm", "status", cwd=project).stdout
    done = nyx("vm", "status", "--format", "json", cwd=project)
    status = json.loads(done.stdout)
    assert (done.returncode, status["problems"], status["guest"]["files"]) == (0, [], guest.files)


def test_status_without_a_guest_says_what_to_do(project, elsewhere):
    done = nyx("vm", "status", cwd=project, env=elsewhere)
    assert (done.returncode, done.stdout) == (1, "no guest is built: run `nyx-orch vm build`\n")


def test_a_failed_build_keeps_the_guest_that_was_there(project, elsewhere):
    kernel = ensure_guest().folder / "vmlinux"
    with tarfile.open(project / "root.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("usr/bin/python3"), io.BytesIO())

    def build(*arguments):
        return nyx("vm", "build", *arguments, cwd=project, env=elsewhere)

    assert build("--root", "root.tar.gz", "--kernel", kernel).returncode == 0
    for arguments, complaint in [
        (("--root", "root.tar.gz", "--kernel", "spec.yaml"), "not a Linux kernel"),
        (("--root", "spec.yaml"), "tar archive"),
        (("--root", "."), "no python3"),
        (("--package", "--purge"), "not the name of a package"),
        (("--root", ".", "--image", "any"), "give one of them"),
        (("--initrd", "spec.yaml"), "needs the --kernel"),
    ]:
        done = build(*arguments)
        assert done.returncode == 2 and complaint in done.stderr, done.stderr
    status = nyx("vm", "status", cwd=project, env=elsewhere)
    assert status.returncode == 0 and "root.tar.gz" in status.stdout


def test_a_build_names_the_tool_that_it_lacks(project, elsewhere):
    ensure_guest()
    done = nyx("vm", "build", cwd=project, env=elsewhere | {"PATH": str(project)})
    assert done.returncode == 2 and "apt-get is not installed" in done.stderr
