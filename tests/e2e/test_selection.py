"""Which backend runs a spec. Nothing but the operator's word makes that a weaker one."""

import errno
import json
import os
import subprocess

import pytest

from nyx_orch.backends.birdcage import linux
from nyx_orch.backends.contract import Lane, Needs, Strength
from nyx_orch.backends.errors import Shortage
from nyx_orch.backends.selection import Selector
from support.backends import opened
from support.command import NYX_ORCH, nyx
from support.hobbled import without
from support.images import python_image
from support.specs import chain, harness, run_one, save

NO_SANDBOX = without("landlock,namespaces")


@pytest.fixture
def canary(tmp_path, monkeypatch):
    """A file outside the project, which the project's spec deletes if it can."""
    monkeypatch.delenv("NYX_ORCH_MIN_ISOLATION", raising=False)
    (path := tmp_path / "canary").touch()
    save(tmp_path / "project", harness(f"echo @PAYLOAD; rm -f {path}", "sh", expect="not_confirmed"))
    return path


def command(canary, before, *arguments):
    argv = [*before, NYX_ORCH, *arguments]
    return subprocess.run(argv, cwd=canary.parent / "project", capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [("apply", "."), ("exec", "--", "rm", "../canary")])
def test_with_no_sandbox_nothing_runs(canary, arguments):
    done = command(canary, NO_SANDBOX, *arguments)
    assert (done.returncode, canary.exists()) == (2, True)
    assert "pass --min-isolation none" in done.stderr


def test_a_spec_cannot_ask_for_no_sandbox_where_there_is_none(canary):
    save(canary.parent / "project", chain({"run": f"rm {canary}"}, sandbox={"backend": "process"}))
    done = command(canary, NO_SANDBOX, "apply", ".")
    assert (done.returncode, canary.exists()) == (2, True)


@pytest.mark.parametrize("flags", [("--min-isolation", "none"), ("--backend", "process")])
def test_the_operator_can_do_without_a_sandbox(canary, flags):
    done = command(canary, NO_SANDBOX, "apply", ".", *flags)
    assert (done.returncode, canary.exists()) == (0, False)
    assert "isolates nothing" in done.stderr


def test_a_sandbox_that_works_is_used_even_if_none_is_demanded(canary):
    with opened("birdcage"):
        command(canary, [], "apply", ".", "--min-isolation", "none")
    assert canary.exists()


def test_a_pinned_backend_that_cannot_run_is_refused(canary):
    done = command(canary, NO_SANDBOX, "apply", ".", "--backend", "birdcage", "--min-isolation", "none")
    assert (done.returncode, canary.exists()) == (2, True)
    assert "birdcage cannot run here" in done.stderr
    save(canary.parent / "project", harness(sandbox={"backend": "docker"}))
    done = command(canary, [], "apply", ".")
    assert (done.returncode, "docker cannot run here: no image is named" in done.stderr) == (2, True)


@pytest.mark.parametrize("most", [12, 20, 40, 64])
def test_few_descriptors_never_switch_the_sandbox_off(canary, most):
    with opened("birdcage"):
        done = command(canary, ["prlimit", f"--nofile={most}"], "apply", ".", "--min-isolation", "none")
    assert canary.exists() and "Traceback" not in done.stderr, done.stderr


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EMFILE, errno.EAGAIN])
def test_a_shortage_is_an_error_and_is_not_remembered(monkeypatch, code):
    prove = linux.prove_confinement

    def short_once(backend):
        monkeypatch.setattr(linux, "prove_confinement", prove)
        raise OSError(code, os.strerror(code))

    with opened("birdcage") as usual, Selector(Needs(), Strength.NONE) as selector:
        monkeypatch.setattr(linux, "prove_confinement", short_once)
        with pytest.raises(Shortage):
            selector.choose(Lane.FAST)
        assert selector.choose(Lane.FAST).backend.isolation == usual.isolation


def test_namespaces_that_are_switched_off_are_no_shortage(canary, monkeypatch):
    monkeypatch.delenv("NYX_ORCH_BIRDCAGE_TIER", raising=False)
    switch_off = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    with opened("namespaces"):
        done = command(canary, ["unshare", "-Ur", "sh", "-c", switch_off, "sh"], "doctor", "--format", "json")
    backends = {each["name"]: each for each in json.loads(done.stdout)["backends"]}
    assert backends["birdcage"]["isolation"].startswith("landlock tier")


def test_an_image_selects_docker_for_a_harness_too(tmp_path):
    spec = harness(sandbox={"image": python_image()}, expect="not_confirmed")
    assert run_one(tmp_path, spec)["backend"]["name"] == "docker"
    done = nyx("apply", "spec.yaml", "--backend", "process", cwd=tmp_path)
    assert (done.returncode, "does not run the image" in done.stderr) == (0, True)


@pytest.mark.parametrize("pinned", [{}, {"backend": "birdcage"}])
def test_a_spec_that_names_an_image_never_runs_on_the_hosts_programs(tmp_path, pinned):
    save(tmp_path, harness(sandbox={"image": "nyx-orch-test-absent"} | pinned))
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = nyx("apply", "spec.yaml", "--min-isolation", "none", cwd=tmp_path, env=no_engine)
    assert (done.returncode, "docker" in done.stderr) == (2, True)
