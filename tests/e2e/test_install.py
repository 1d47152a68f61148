"""The wheel, as a user gets it."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

from support.command import ROOT
from support.specs import harness, save

PACKAGES = ("orchestrator", "backends", "env_builder", "schemas")


def test_the_wheel_holds_one_name_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {f"nyx_orch/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted

    # A venv that borrows our dependencies, but not the hook of our editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    subprocess.run(
        [*pip, "--python", tmp_path / "venv/bin/python", "install", "--no-deps", wheel], check=True
    )
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    project = save(
        tmp_path / "project", harness(payload={"template": "{{ 'hit' | upper }}"}, expect="confirmed")
    ).parent
    subprocess.run(
        [tmp_path / "venv/bin/nyx-orch", "apply", ".", "--min-isolation", "os", "--html", "r.html"],
        cwd=project,
        check=True,
    )
