"""A spec may set a setuid bit where it may write, but the bit does not outlive the run."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from nyx_orch.backends.view import setuid
from support.command import NYX_ORCH, nyx
from support.images import python_image
from support.processes import eventually
from support.specs import chain, run_one, save

BITS = stat.S_ISUID | stat.S_ISGID


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


def with_bits(folder):
    return {path.name for path in (folder, *folder.rglob("*")) if path.lstat().st_mode & BITS}


@pytest.mark.parametrize("backend", ["auto", "process", "docker"])
def test_a_bit_counts_for_the_verdict_and_is_gone_afterwards(out, backend):
    spec = chain(
        {"run": f"cd {out}; mkdir -p a/b; touch a/b/one two; chmod 4755 a/b/one; chmod 2755 two a"},
        {"run": f"[ ! -u {out}/a/b/one ] || echo HIT"},
        sandbox={"allow_write": [str(out)]} | ({"image": python_image()} if backend == "docker" else {}),
    )
    result = run_one(out.parent / "project", spec, "--allow-write", out, "--backend", backend)
    assert (result["verdict"], with_bits(out)) == ("confirmed", set())
    assert stat.S_IMODE((out / "a/b/one").stat().st_mode) == 0o755


def test_the_operators_own_bits_stay(out):
    for path in (out / "own", out.parent / "outside"):
        path.touch()
        path.chmod(0o4755)
    out.chmod(0o2775)
    project = out.parent / "project"
    save(project, chain({"run": "true"}, sandbox={"allow_write": [str(out)]}))
    script = f"cd {out}; mkdir new; ln -s ../outside link; ln -s .. up; touch theirs; chmod u+s theirs"
    done = nyx("exec", "--spec", "spec.yaml", "--allow-write", out, "--", "sh", "-c", script, cwd=project)
    assert done.returncode == 0, done.stderr
    assert with_bits(out) == {"out", "own", "new"}
    assert (out.parent / "outside").stat().st_mode & stat.S_ISUID


def test_a_bit_does_not_outlive_a_killed_run(out):
    step = {"run": f"cd {out}; touch one; chmod 4755 one; sleep 99"}
    path = save(out.parent / "project", chain(step, sandbox={"allow_write": [str(out)]}))
    with subprocess.Popen([NYX_ORCH, "apply", path, "--allow-write", out], cwd=path.parent) as process:
        was_set = eventually(lambda: with_bits(out))
        process.kill()
    assert was_set and eventually(lambda: not with_bits(out))


HIDE_ONE = """
import os, runpy, sys, pathlib
sweeper = runpy.run_path("setuid.py")["SetuidSweeper"]()
os.mkdir("out")
sweeper.watch([pathlib.Path("out").absolute()])
os.chdir("out")
for _ in range(30):
    os.mkdir("x" * 200), os.chdir("x" * 200)
file = os.open("file", os.O_CREAT)
os.chmod(file, 0o4111), os.chmod("..", 0), os.chmod(".", 0o111)
sweeper.close()
print(oct(os.stat(file).st_mode & 0o7777), oct(os.stat(".").st_mode & 0o7777))
os.chmod(".", 0o700), os.chmod("..", 0o700)
"""


def test_a_deep_or_locked_folder_hides_no_bit():
    user = 65534 if os.geteuid() == 0 else os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user, -1)
        Path(folder, "setuid.py").write_text(Path(setuid.__file__).read_text())
        script = HIDE_ONE.replace('"setuid.py"', repr(f"{folder}/setuid.py"))
        done = subprocess.run(["/usr/bin/python3", "-c", script], cwd=folder, user=user, capture_output=True)
    assert done.stdout == b"0o111 0o111\n", done.stderr
