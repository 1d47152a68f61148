import json

import pytest

from nyx_orch.backends.selection import BACKENDS
from support.command import nyx
from support.guest import ensure_guest
from support.images import python_image, shell_image


@pytest.fixture
def doctor(tmp_path):
    def run(*arguments, **env):
        return nyx("doctor", *arguments, cwd=tmp_path, env={"NYX_ORCH_GUEST": str(tmp_path / "none")} | env)

    return run


def failed(done):
    return [check["claim"] for check in json.loads(done.stdout)["checks"] if not check["passed"]]


@pytest.mark.needs_sandbox
def test_every_backend_and_lane_is_explained(doctor):
    done = doctor("--format", "json")
    report = json.loads(done.stdout)
    backends = {backend["name"]: backend for backend in report["backends"]}
    assert (done.returncode, list(backends)) == (0, list(BACKENDS))
    assert all(backend["isolation" if backend["available"] else "reason"] for backend in backends.values())
    assert not backends["qemu"]["available"] and "--image" in backends["docker"]["remedy"]
    assert list(report["lanes"]) == ["fast", "chain"]
    for lane in report["lanes"].values():
        assert backends[lane["backend"]]["available"]
        assert not any(backends[name]["available"] for name in lane["stronger"])


def test_the_text_says_how_to_get_a_stronger_one_and_passes_on_no_control_character(doctor):
    text = doctor(NYX_FC_RUNNER="/no/such\x1b[2J").stdout
    assert all(part in text for part in (*BACKENDS, "Lanes", "To get a stronger one", "unset NYX_FC_RUNNER"))
    assert "\x1b" not in text


def test_an_image_makes_docker_the_chain_lanes_choice(doctor):
    report = json.loads(doctor("--image", python_image(), "--format", "json").stdout)
    assert report["lanes"]["chain"]["backend"] == "docker"


def test_an_image_that_is_not_there_spoils_nothing_else(doctor):
    done = doctor("--image", "nyx-orch-test-absent", "--format", "json")
    available = {backend["name"]: backend["available"] for backend in json.loads(done.stdout)["backends"]}
    assert (done.returncode, available["docker"], available["process"]) == (0, False, True)


def test_verify_never_falls_back(doctor):
    done = doctor("--verify", "libkrun", NYX_LIBKRUN_RUNNER="/no/such/runner")
    assert done.returncode == 2 and "libkrun cannot run here" in done.stderr


def test_verify_sees_that_process_contains_nothing(doctor):
    done = doctor("--verify", "process", "--format", "json")
    assert done.returncode == 1
    assert set(failed(done)) - {"kill ends a detached grandchild too"} == {
        "other TCP ports are out of reach",
        "UDP ports are out of reach",
        "other files are out of reach",
        "no file of the host can be written",
    }


@pytest.mark.needs_sandbox
def test_birdcage_passes(doctor):
    done = doctor("--verify", "birdcage")
    assert done.returncode == 0 and "23 of 23 checks passed" in done.stdout, done.stdout + done.stderr


def test_docker_passes(doctor):
    done = doctor("--verify", "docker", "--image", python_image(), "--format", "json")
    assert (done.returncode, failed(done)) == (0, [])


def test_qemu_passes(doctor):
    done = doctor("--verify", "qemu", "--format", "json", NYX_ORCH_GUEST=str(ensure_guest().folder))
    assert (done.returncode, failed(done)) == (0, [])


def test_a_run_that_fails_is_no_pass(doctor):
    done = doctor("--verify", "docker", "--image", shell_image(), "--format", "json")
    assert done.returncode == 1
    assert not any(check["passed"] for check in json.loads(done.stdout)["checks"])
