"""Every example proves its fix, and confirms its bug when turned back."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import fixes
from support.command import ROOT, apply
from support.host import lacking

EXAMPLES = ["path-traversal", "sql-injection", "slow-regex", "blind-request", "two-services"]


def test_no_example_is_left_out():
    # two-repos needs images and crash-files a compiler, so they are tested with compose and with builds.
    folders = {path.name for path in (ROOT / "specs").iterdir() if path.is_dir()}
    assert folders == {
        *EXAMPLES,
        "access-table",
        "two-repos",
        "crash-files",
        "flask-postgres",
        "existing-tests",
    }


def test_the_access_table_shows_its_hole(tmp_path):
    code, results = apply(shutil.copytree(ROOT / "specs/access-table", tmp_path / "desk"), cwd=tmp_path)
    assert (code, [cell["outcome"] for cell in results[-1]["cells"]]) == (0, ["denied", "open", "allowed"])


def test_the_readme_shows_what_prove_prints(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "specs/existing-tests/make_history.py", tmp_path / "a"], check=True
    )
    done = fixes.run("prove", "HEAD", cwd=tmp_path / "a")
    assert done.returncode == 0
    assert done.stdout.partition("[undo]")[2].partition("DID NOT")[0] in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(tmp_path, example):
    shutil.copytree(ROOT / "specs" / example, tmp_path / example)
    before = {path: path.read_bytes() for path in (tmp_path / example).rglob("*") if path.is_file()}

    code, results = apply(example, cwd=tmp_path)
    assert (code, results[-1]["verdict"], results[-1]["backend"]["name"]) == (0, "fixed", "birdcage")
    assert results[-1]["proofs"] == ["undo"]
    code, results = apply(example, "--only", "baseline", "--name", results[-1]["name"], cwd=tmp_path)
    assert (code, results[-1]["verdict"]) == (0, "confirmed")
    assert {path: path.read_bytes() for path in (tmp_path / example).rglob("*") if path.is_file()} == before


def test_the_app_with_postgresql(tmp_path):
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        lacking("Debian's postgresql")
    shutil.copytree(ROOT / "specs/flask-postgres", tmp_path / "app")
    code, results = apply("app", "--allow-install", "--var", f"postgres={found[-1].parent}", cwd=tmp_path)
    assert (code, [(each["verdict"], each["proofs"]) for each in results]) == (0, [("fixed", ["undo"])] * 3)
