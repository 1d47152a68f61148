"""The same suites again, as users run them: without root, on conda's Python, in a default container."""

import importlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec
import pytest

from support.command import ROOT
from support.host import conda_python, lacking

pytestmark = pytest.mark.needs_sandbox

_NOBODY = 65534
_SYSTEM_PYTHON = "/usr/bin/python3"
_BIRDCAGE = "tests/backends/birdcage"
_SUITES = (
    "tests/backends/test_contract.py",
    *(f"{_BIRDCAGE}/test_{name}.py" for name in ("containment", "limits", "linux")),
)
_PYTEST = ("-B", "-m", "pytest", "-q", "--import-mode=importlib", "-p", "no:cacheprovider", *_SUITES)


@pytest.fixture(scope="module")
def bundle():
    """The backends, their tests and pytest, where anyone can read them: the checkout may be private."""
    if not os.path.exists(_SYSTEM_PYTHON):
        lacking(_SYSTEM_PYTHON)
    with tempfile.TemporaryDirectory(prefix="nyx-orch-test-") as name:
        folder = Path(name)
        for part in ("backends", "orchestrator/languages/drivers"):
            shutil.copytree(ROOT / part, folder / "nyx_orch" / part)
        shutil.copytree(ROOT / "tests/backends", folder / "tests/backends")
        shutil.copytree(ROOT / "tests/support", folder / "support")
        for module in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
            shutil.copytree(Path(importlib.import_module(module).__file__).parent, folder / module)
        shutil.copy(importlib.import_module("py").__file__, folder)
        # It is compiled for one version of Python, so conda's has to bring its own.
        shutil.copytree(Path(msgspec.__file__).parent, folder / "compiled/msgspec")
        subprocess.run(
            [_SYSTEM_PYTHON, "-m", "compileall", "-q", folder / "nyx_orch/backends/birdcage"], check=True
        )
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        _needs_msgspec(_SYSTEM_PYTHON, folder / "compiled")
        yield folder


def _needs_msgspec(python, folder=None):
    if subprocess.run([python, "-Bc", "import msgspec"], cwd=folder, capture_output=True).returncode:
        lacking(f"a msgspec that {python} can import")


def _assert_all_passed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout, done.stdout


def test_both_tiers_hold_for_a_user_who_is_not_root(bundle):
    if os.geteuid() != 0:
        pytest.skip("every other test already runs without root")
    done = subprocess.run(
        [_SYSTEM_PYTHON, *_PYTEST, "-k", "(namespaces or landlock) and not abi and not node"],
        cwd=bundle,
        env={"PATH": "/usr/bin:/bin", "PYTHONPATH": "compiled"},
        user=_NOBODY,
        group=_NOBODY,
        extra_groups=[],
        capture_output=True,
        text=True,
    )
    _assert_all_passed(done)


def test_both_tiers_work_on_condas_python(bundle):
    """It is built for an old C library, so it lacks some of `os` and `signal`."""
    python = conda_python()
    _needs_msgspec(python)
    done = subprocess.run(
        [python, *_PYTEST, "-k", "(namespaces or landlock) and not abi and not node and not test_limits"],
        cwd=bundle,
        env={"PATH": f"{Path(python).parent}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    _assert_all_passed(done)


@pytest.mark.parametrize(("user", "suites"), [(0, "test_"), (_NOBODY, "test_containment")])
def test_the_landlock_tier_holds_in_a_default_docker_container(bundle, user, suites):
    from support.images import python_image

    name = f"nyx-orch-test-{secrets.token_hex(6)}"
    container = ["docker", "run", "--rm", "--init", f"--name={name}", "--network=none", f"--user={user}"]
    container += [
        f"--volume={bundle}:/bundle:ro",
        "--workdir=/bundle",
        "--env=PYTHONPATH=compiled",
        python_image(),
    ]
    chosen = f"({suites} and landlock and not abi and not node) or first_tier"
    try:
        done = subprocess.run([*container, "python3", *_PYTEST, "-k", chosen], capture_output=True, text=True)
    finally:
        subprocess.run(["docker", "rm", "--force", name], capture_output=True)
    _assert_all_passed(done)
