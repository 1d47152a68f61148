"""A harness runs in the project's environment, however nyx-orch was installed and started."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

from nyx_orch.backends.host import own_environment
from support.command import write
from support.specs import harness, outcome, run_one

FIRED = "confirmed oracle_fired"


def venv(folder, files):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    write(next(folder.glob("lib/*/site-packages")), files)
    return folder


@pytest.mark.parametrize(("place", "variable"), [("elsewhere", "VIRTUAL_ENV"), ("project/.venv", "UNUSED")])
def test_our_packages_do_not_come_first(tmp_path, place, variable):
    theirs = venv(tmp_path / place, {"yaml.py": "WORD = 'HIT'"})
    env = {"PATH": f"{sys.prefix}/bin:{theirs}/bin:/usr/bin:/bin", "VIRTUAL_ENV": "", variable: str(theirs)}
    spec = harness("import yaml; print(getattr(yaml, 'WORD', '') * (@PAYLOAD == 'bad'))")
    result = run_one(tmp_path / "project", spec, env=env)
    assert outcome(result) == FIRED
    assert result["runs"][0]["versions"]["python interpreter"] == f"{theirs}/bin/python3"


@pytest.mark.parametrize(("installed", "is_kept"), [([], False), (["shop"], True)])
def test_an_environment_that_holds_only_nyx_orch_is_not_the_projects(tmp_path, installed, is_kept):
    needs = {"nyx_orch": "Requires-Dist: Jinja2>=3\nRequires-Dist: shop; extra == 'test'", "jinja2": ""}
    ours = venv(
        tmp_path / "tool",
        {
            f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n{needs.get(name, '')}"
            for name in [*needs, *installed]
        },
    )
    ask = "import runpy, sys; print(runpy.run_path(sys.argv[1])['project_first'](sys.argv[2]))"
    argv = [ours / "bin/python", "-I", "-c", ask, own_environment.__file__, f"{ours}/bin:/usr/bin"]
    path = subprocess.run(argv, env={}, capture_output=True, text=True, check=True).stdout
    assert Path(path.split(":")[0]) == (ours / "bin" if is_kept else Path("/usr/bin"))


def test_the_environments_sitecustomize_runs_too(tmp_path):
    write(tmp_path, {"sitecustomize.py": "raise SystemExit('Python would not run this one')"})
    write(tmp_path, {"hooks/sitecustomize.py": "WORD = 'HIT'"})
    spec = harness(
        "import sys; print(sys.modules['sitecustomize'].WORD * (@PAYLOAD == 'bad'))",
        sandbox={"env": {"PYTHONPATH": "hooks"}},
    )
    assert outcome(run_one(tmp_path, spec)) == FIRED
    assert outcome(run_one(tmp_path, harness("print('HIT' * (@PAYLOAD == 'bad'))"))) == FIRED


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("requirements.txt", "Jinja2=={} # for mail"),
        ("uv.lock", '[[package]]\nname = "jinja2"\nversion = "{}"'),
        ("pyproject.toml", '[project]\ndependencies = ["jinja2[i18n] == {}"]'),
    ],
)
def test_in_a_shared_environment_our_version_does_not_pass_for_the_pinned_one(tmp_path, file, text):
    env = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "VIRTUAL_ENV": sys.prefix}
    spec = harness("import jinja2; print(@PAYLOAD)", payload="HIT")
    write(tmp_path, {file: text.format("2.11.2")})
    result = run_one(tmp_path, spec, env=env)
    assert outcome(result) == "errored setup_failed"
    assert "pins jinja2==2.11.2" in result["message"]
    write(tmp_path, {file: text.format(importlib.metadata.version("jinja2"))})
    assert outcome(run_one(tmp_path, spec, env=env)) == FIRED
